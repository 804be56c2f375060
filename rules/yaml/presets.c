#include "rules/yaml/presets.h"

#include <string.h>

#include "base/memory.h"
#include "base/spelling.h"

const struct preset PRESETS[] = {
    {"pypi", "install from the Python Package Index (pip, uv, poetry)",
     "- {host: pypi.org, methods: [GET, HEAD]}\n"
     "- {host: files.pythonhosted.org, methods: [GET, HEAD]}\n"},

    {"crates", "download Rust crates through the sparse index (cargo)",
     "- {host: index.crates.io, methods: [GET, HEAD]}\n"
     "- {host: static.crates.io, methods: [GET, HEAD]}\n"
     "- {host: crates.io, methods: [GET, HEAD], paths: [/api/v1/crates/**]}\n"},

    {"go", "download Go modules and check their sums",
     "- {host: proxy.golang.org, methods: [GET, HEAD]}\n"
     "- {host: sum.golang.org, methods: [GET, HEAD]}\n"
     "# Large modules are redirected to one bucket of a shared host.\n"
     "- {host: storage.googleapis.com, methods: [GET, HEAD], paths: "
     "[/proxy-golang-org-prod/**]}\n"},

    {"github", "clone, fetch, download and read the REST API of GitHub; never push",
     "- {host: github.com, methods: [GET, HEAD]}\n"
     "- {host: github.com, git: fetch}\n"
     "- {host: api.github.com, methods: [GET, HEAD]}\n"
     "- {host: codeload.github.com, methods: [GET, HEAD]}\n"
     "- {host: raw.githubusercontent.com, methods: [GET, HEAD]}\n"
     "- {host: objects.githubusercontent.com, methods: [GET, HEAD]}\n"
     "- {host: release-assets.githubusercontent.com, methods: [GET, HEAD]}\n"},

    {"huggingface", "download models and data sets from Hugging Face",
     "# A token for uploads is fetched with GET.\n"
     "- {host: huggingface.co, methods: [GET, HEAD], except_paths: [/api/**/xet-write-token/**]}\n"
     "- {host: huggingface.co, methods: [POST], paths: [/api/*/*/*/paths-info/*]}\n"
     "- {host: cdn-lfs.hf.co, methods: [GET, HEAD]}\n"
     "- {host: cdn-lfs-us-1.hf.co, methods: [GET, HEAD]}\n"
     "- {host: cdn-lfs-eu-1.hf.co, methods: [GET, HEAD]}\n"
     "- {host: \"*.cdn.hf.co\", methods: [GET, HEAD]}\n"
     "- {host: \"*.xethub.hf.co\", methods: [GET, HEAD]}\n"
     "- {host: \"*.xethub-eu.hf.co\", methods: [GET, HEAD]}\n"},

    {NULL, NULL, NULL},
};

const struct preset *preset_find(const char *name, struct error *error)
{
    const char *names[COUNT(PRESETS)] = {0};

    for (size_t i = 0; PRESETS[i].name; i++) {
        if (strcmp(PRESETS[i].name, name) == 0)
            return &PRESETS[i];
        names[i] = PRESETS[i].name;
    }
    error_set(error, "there is no preset \"%s\"", name);
    spelling_suggest(error, name, names);
    return NULL;
}
