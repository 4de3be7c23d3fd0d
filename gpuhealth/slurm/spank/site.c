/* The options on the plugin's line in plugstack.conf, and Slurm's own settings. */
#include "plugin.h"

#include <dlfcn.h>

struct site site;

/* Slurm splits the line at spaces and cuts it at #, so values are written as in a URL. */
static char *unquoted(const char *text)
{
    char *plain = format("%s", text), *end = plain;
    while (*text) {
        bool is_escape = *text == '%' && strspn(text + 1, "0123456789ABCDEFabcdef") >= 2;
        *end++ = is_escape ? (char)strtol((char[]){text[1], text[2], 0}, NULL, 16) : *text;
        text += is_escape ? 3 : 1;
    }
    *end = 0;
    return plain;
}

static bool take_boolean(bool *setting, const char *value)
{
    int parsed = parse_boolean(value);
    if (parsed >= 0)
        *setting = parsed;
    return parsed >= 0;
}

static bool take(const char *key, const char *value)
{
    if (same(key, "python"))
        site.python = value;
    else if (same(key, "runtime"))
        site.runtime = value;
    else if (same(key, "launcher"))
        site.launcher = value;
    else if (same(key, "flag_prefix"))
        site.flag_prefix = *value ? format("%s-", value) : "";
    else if (same(key, "variable"))
        append(&site.variables, value);
    else if (same(key, "execute_entrypoint"))
        return take_boolean(&site.execute_entrypoint, value);
    else if (same(key, "sbatch_support"))
        return take_boolean(&site.sbatch_support, value);
    else if (same(key, "container_scope"))
        return (site.job_scope = same(value, "job")) || same(value, "global");
    else
        return false;
    return true;
}

/* A mistake here fails only the steps that use our flags. */
void read_site(int count, char **arguments)
{
    site = (struct site){.flag_prefix = "", .sbatch_support = true};
    for (int at = 0; at < count; at++) {
        char *value = unquoted(arguments[at]), *key = strsep(&value, "=");
        if (!value || !take(key, value))
            site.mistake = format("plugstack.conf has the unknown option '%s'.", arguments[at]);
    }
    if (!site.python || !site.runtime)
        site.mistake = "plugstack.conf lacks python= or runtime=. Run `gpuhealth slurm install` again.";
    const char *directory = lookup(site.variables, "GPUHEALTH_RUN_DIR");
    site.run_directory = directory ? directory : "/run/gpuhealth";
}

/* slurm.conf, as the program that loaded us has read it. The API would ask the controller at every step. */
const slurm_conf_t *slurm_settings(void)
{
    static const slurm_conf_t defaults = {.unkillable_timeout = 60};
    const slurm_conf_t *read = dlsym(RTLD_DEFAULT, "slurm_conf");
    return read ? read : &defaults;
}

/* An empty file in the run directory. False if it was there already. */
bool make_note(const char *path)
{
    mkdir(site.run_directory, 0755);
    mkdir(format("%s/slurm", site.run_directory), 0755);
    return !mknod(path, S_IFREG | 0600, 0) || errno != EEXIST;
}
