/* The flags, and the variables that stand in for them. The runtime judges the values. */
#include "plugin.h"

#include <ctype.h>

const char *chosen[KEYS], *mistake;

static const char *const record_keys[] = {
    [IMAGE] = "image",
    [NAME] = "name",
    [MOUNTS] = "mounts",
    [WORKDIR] = "workdir",
    [SAVE] = "save",
    [ENV] = "env",
    [UNSHARE] = "unshare",
    [MOUNT_HOME] = "mount-home",
    [REMAP_ROOT] = "remap-root",
    [WRITABLE] = "writable",
    [ENTRYPOINT] = "entrypoint",
    [ENTRYPOINT_LOG] = "entrypoint-log",
};

static const struct flag {
    enum key key;
    char *name, *argument;
    const char *meaning; /* of a flag with no argument */
    char *usage;
} flags[] = {
    {IMAGE, "container-image", "IMAGE", NULL, "run in this image: a registry's, a .sqsh file or an archive"},
    {NAME, "container-name", "NAME[:MODE]", NULL,
     "run in your container of this name, or the site's. MODE: auto, create, exec or no_exec"},
    {MOUNTS, "container-mounts", "SRC[:DST[:FLAGS]],...", NULL, "bind these paths into the container"},
    {WORKDIR, "container-workdir", "PATH", NULL, "start in this directory of the container"},
    {SAVE, "container-save", "PATH", NULL, "write the container to a .sqsh file when the step ends"},
    {ENV, "container-env", "NAME,...", NULL, "let the job's values of these variables beat the image's"},
    {UNSHARE, "container-unshare", "NS,...", NULL, "give the container its own net, ipc or uts namespace"},
    {MOUNT_HOME, "container-mount-home", NULL, "1", "bind your home directory"},
    {MOUNT_HOME, "no-container-mount-home", NULL, "0", "do not bind your home directory"},
    {REMAP_ROOT, "container-remap-root", NULL, "1", "appear as root in the container"},
    {REMAP_ROOT, "no-container-remap-root", NULL, "0", "appear as yourself in the container"},
    {WRITABLE, "container-writable", NULL, "1", "allow changes to the container's files"},
    {WRITABLE, "container-readonly", NULL, "0", "refuse changes to the container's files"},
    {ENTRYPOINT, "container-entrypoint", NULL, "1", "run the image's entrypoint first, once on each node"},
    {ENTRYPOINT, "no-container-entrypoint", NULL, "0", "do not run the image's entrypoint"},
    {ENTRYPOINT_LOG, "container-entrypoint-log", NULL, "1", "show the entrypoint's output"},
    {GPU_CHECK, "gpu-check", "LEVEL", NULL, "test your GPUs first, and start only if they pass"},
    {GPU_PROFILING, "gpu-profiling", NULL, "1", "free your GPUs' counters for a profiler until the job ends"},
};

static const struct flag *given_by[KEYS];

static bool is_list(enum key key)
{
    return key == MOUNTS || key == ENV || key == UNSHARE;
}

static char *full_name(const struct flag *flag)
{
    return format("%s%s", flag->key < GPU_CHECK ? site.flag_prefix : "", flag->name);
}

static char *as_variable(char *name)
{
    for (char *letter = name; *letter; letter++)
        *letter = *letter == '-' ? '_' : toupper((unsigned char)*letter);
    return name;
}

static bool has_items(const char *list, const char *items)
{
    return list && strstr(format(",%s,", list), format(",%s,", items));
}

static const char *joined(const char *list, const char *more)
{
    for (char **item = split(more, ","); item && *item; item++)
        if (!has_items(list, *item))
            list = list ? format("%s,%s", list, *item) : *item;
    return list;
}

static const char *choose(const struct flag *flag, const char *value)
{
    const struct flag *earlier = given_by[flag->key];
    const char **slot = &chosen[flag->key];
    if (!value || !*value)
        return format("--%s needs a value.", full_name(flag));
    if (earlier && earlier != flag)
        return format("--%s and --%s contradict each other.", full_name(earlier), full_name(flag));
    /* Slurm may repeat a call. A step may ask for another check than its job did. */
    if (earlier && !is_list(flag->key) && flag->key != GPU_CHECK && !same(*slot, value))
        return format("--%s was given twice, as '%s' and as '%s'.", full_name(flag), *slot, value);
    if (flag->key == GPU_CHECK && (strlen(value) != 1 || !strchr("1234", *value)))
        return format("--gpu-check takes a level from 1 to 4, not '%s'.", value);
    *slot = is_list(flag->key) ? joined(*slot, value) : format("%s", value);
    given_by[flag->key] = flag;
    return NULL;
}

static int on_flag(int index, const char *argument, int is_remote)
{
    const struct flag *flag = &flags[index];
    const char *wrong = choose(flag, flag->argument ? argument : flag->meaning);
    if (wrong && !is_remote) {
        tell("%s", wrong);
        return -1;
    }
    if (wrong)
        mistake = wrong; /* for the tasks to report: a failure here could drain the node */
    return 0;
}

void register_options(spank_t spank)
{
    bool offers_containers = site.sbatch_support || spank_context() != S_CTX_ALLOCATOR;
    for (size_t at = 0; at < COUNT(flags); at++) {
        const struct flag *flag = &flags[at];
        struct spank_option option = {
            full_name(flag), flag->argument, format("[gpuhealth] %s", flag->usage), !!flag->argument, at,
            on_flag,
        };
        if ((offers_containers || flag->key >= GPU_CHECK) && spank_option_register(spank, &option))
            slurm_error("gpuhealth: --%s could not be registered.", option.name);
    }
}

static char *carrier(enum key key)
{
    return as_variable(format(CARRIED "%s", record_keys[key]));
}

static void take_variable(const struct flag *flag, char *const *environment)
{
    const char *value = lookup(environment, as_variable(format("%spyxis-%s", site.flag_prefix, flag->name)));
    if (!value || !*value || chosen[flag->key] || !strncmp(flag->name, "no-", 3))
        return;
    if (flag->argument)
        chosen[flag->key] = format("%s", value);
    else if (parse_boolean(value) >= 0)
        chosen[flag->key] = parse_boolean(value) == same(flag->meaning, "1") ? "1" : "0";
}

/* With --export, Slurm may not hand a batch script's flags to the node. It does hand on this copy of them,
 * which is meant for the script's sruns. */
void take_batch_flags(char *const *environment)
{
    for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++) {
        char *name = format("SLURM_SPANK__SLURM_SPANK_OPTION_gpuhealth_%s", full_name(flag));
        for (char *dash; (dash = strchr(name, '-'));)
            *dash = '_';
        if (!given_by[flag->key] && lookup(environment, name))
            on_flag(flag - flags, lookup(environment, name), true);
    }
}

void settle_options(char *const *environment)
{
    for (const struct flag *flag = flags; flag->key < GPU_CHECK; flag++) {
        if (is_list(flag->key) && given_by[flag->key]) {
            const char *whole = lookup(environment, carrier(flag->key));
            if (has_items(whole, *split(chosen[flag->key], ",")))
                chosen[flag->key] = joined(whole, chosen[flag->key]);
        }
        take_variable(flag, environment);
    }
    if (site.mistake && (wants_container() || chosen[GPU_CHECK] || chosen[GPU_PROFILING]))
        mistake = site.mistake;
}

/* On the submit host. Of a repeated flag Slurm passes on only the last, so the whole list goes beside it. */
void hand_options_on(void)
{
    for (enum key key = 0; key < GPU_CHECK; key++) {
        if (is_list(key) && given_by[key])
            setenv(carrier(key), chosen[key], true);
        if (given_by[key] && !wants_container() && spank_context() == S_CTX_LOCAL)
            tell("ignoring --%s, since there is neither --%s nor --%s.", full_name(given_by[key]),
                 full_name(&flags[IMAGE]), full_name(&flags[NAME]));
    }
    if (spank_context() == S_CTX_ALLOCATOR && chosen[GPU_CHECK])
        setenv(CARRIED_JOB_CHECK, chosen[GPU_CHECK], true);
}

bool wants_container(void)
{
    return chosen[IMAGE] || chosen[NAME];
}

char **options_as_records(void)
{
    char **records = NULL;
    for (enum key key = 0; key < GPU_CHECK; key++)
        if (chosen[key])
            append(&records, format("%s=%s", record_keys[key], chosen[key]));
    if (!chosen[ENTRYPOINT] && site.execute_entrypoint)
        append(&records, "entrypoint=1");
    return records;
}
