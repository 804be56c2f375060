#include "rules/yaml/presets.h"

#include <string.h>

#include "base/memory.h"
#include "base/suggest.h"
#include "rules/packages/ecosystem.h"

const struct preset PRESETS[] = {
    {.name = "github",
     .summary = "clone, fetch, download and read the APIs of GitHub; never push",
     .rules = "- {host: github.com, methods: [GET, HEAD]}\n"
              "- {host: github.com, git: fetch}\n"
              "- {host: api.github.com, methods: [GET, HEAD]}\n"
              "- {host: api.github.com, methods: [POST], paths: [/graphql], graphql: {}}\n"
              "- {host: codeload.github.com, methods: [GET, HEAD]}\n"
              "- {host: raw.githubusercontent.com, methods: [GET, HEAD]}\n"
              "- {host: objects.githubusercontent.com, methods: [GET, HEAD]}\n"
              "- {host: release-assets.githubusercontent.com, methods: [GET, HEAD]}\n"
              "# These two serve the files of Git LFS.\n"
              "- {host: github-cloud.githubusercontent.com, methods: [GET, HEAD]}\n"
              "- {host: media.githubusercontent.com, methods: [GET, HEAD]}\n"},

    {.name = "huggingface",
     .summary = "download models and data sets from Hugging Face",
     .rules = "# A token for uploads is fetched with GET.\n"
              "- {host: huggingface.co, methods: [GET, HEAD], except_paths: "
              "[/api/**/xet-write-token/**]}\n"
              "- {host: huggingface.co, methods: [POST], paths: [/api/*/*/*/paths-info/*]}\n"
              "- {host: cdn-lfs.hf.co, methods: [GET, HEAD]}\n"
              "- {host: cdn-lfs-us-1.hf.co, methods: [GET, HEAD]}\n"
              "- {host: cdn-lfs-eu-1.hf.co, methods: [GET, HEAD]}\n"
              "- {host: \"*.cdn.hf.co\", methods: [GET, HEAD]}\n"
              "- {host: \"*.xethub.hf.co\", methods: [GET, HEAD]}\n"
              "- {host: \"*.xethub-eu.hf.co\", methods: [GET, HEAD]}\n"},

    {.name = NULL, .summary = NULL, .rules = NULL},
};

const struct preset *preset_find(const char *name, struct error *error)
{
    const char *names[ECOSYSTEM_COUNT + COUNT(PRESETS)] = {0};

    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        names[i] = ECOSYSTEMS[i]->name;
    for (size_t i = 0; PRESETS[i].name; i++) {
        if (strcmp(PRESETS[i].name, name) == 0)
            return &PRESETS[i];
        names[ECOSYSTEM_COUNT + i] = PRESETS[i].name;
    }
    error_set(error, "there is no preset \"%s\"", name);
    suggest_in_error(error, name, names);
    return NULL;
}
