#include "cli/log/known.h"

#include "rules/yaml/presets.h"

static void add(struct known *known, const char *name, const char *summary)
{
    struct policy_flag flag = {.kind = FLAG_ALLOW,
                               .value = arena_format(&known->arena, "preset:%s", name)};
    struct error ignored;
    struct policy *policy =
        policy_load(&(struct policy_sources){.flags = &flag, .flag_count = 1}, &ignored);

    if (policy)
        *ARENA_PUSH(&known->arena, known->presets, known->count) =
            (struct known_preset){.name = flag.value,
                                  .summary = summary,
                                  .policy = policy,
                                  .is_registry = policy->has_stocks};
}

void known_load(struct known *known)
{
    *known = (struct known){0};
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        add(known, ECOSYSTEMS[i]->name, ECOSYSTEMS[i]->summary);
    for (const struct preset *preset = PRESETS; preset->name; preset++)
        add(known, preset->name, preset->summary);
}

void known_free(struct known *known)
{
    for (size_t i = 0; i < known->count; i++)
        policy_release(known->presets[i].policy);
    arena_free(&known->arena);
}
