/* Advice for a set-up step that failed because the kernel lacks a module or an option. */
#pragma once

#include "base/error.h"

enum kernel_feature {
    KERNEL_NAMESPACES,
    KERNEL_NFNETLINK,
    KERNEL_NFNETLINK_LOG,
    KERNEL_NF_TABLES,
    KERNEL_SECCOMP,
    KERNEL_VETH,
};

/*
 * Call this after a step that needs `feature` has failed. If the error's errno can mean that the
 * feature is missing, it appends how to get the feature. Returns false, as error_set() does.
 */
bool kernel_feature_advise(struct error *error, enum kernel_feature feature);
