/* The runtime works out one environment, from the first task's. Each task adds what is its own. */
#include "plugin.h"

static char *name_of(const char *pair)
{
    return format("%.*s", (int)strcspn(pair, "="), pair);
}

/* NULL removes it. */
static void set(spank_t spank, const char *name, const char *value)
{
    if (*name && (value ? spank_setenv(spank, name, value, true) : spank_unsetenv(spank, name)))
        fail("%s could not be set in the container.", name);
}

/* ROCm applies ROCR_VISIBLE_DEVICES first. The other variables count within what that leaves. */
static void renumber_amd_devices(spank_t spank, const char *visible, char *const *container)
{
    static const char *const names[] = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"};
    char **devices = split(visible, ","), *numbers = "";
    for (int at = 0; devices && devices[at]; at++)
        numbers = format("%s%s%d", numbers, at ? "," : "", at);
    for (size_t at = 0; at < COUNT(names); at++)
        set(spank, names[at], lookup(container, names[at]) ? numbers : NULL);
}

static void set_unless_the_user_did(spank_t spank, char *const *own, const char *name, const char *source)
{
    const char *value = lookup(own, name) ? lookup(own, name) : lookup(own, source);
    if (value)
        set(spank, name, value);
}

void take_environment(spank_t spank, char *const *first_task, char *const *container)
{
    char **own = job_environment(spank);
    char *const *lists[] = {own, container};
    for (size_t at = 0; at < COUNT(lists); at++)
        for (char *const *pair = lists[at]; pair && *pair; pair++) {
            const char *name = name_of(*pair), *mine = lookup(own, name);
            const char *wanted = same(mine, lookup(first_task, name)) ? lookup(container, name) : mine;
            if (!same(wanted, mine))
                set(spank, name, wanted);
        }
    const char *visible = lookup(own, "ROCR_VISIBLE_DEVICES");
    if (visible && !same(visible, lookup(first_task, "ROCR_VISIBLE_DEVICES")) &&
        lookup(container, "ROCR_VISIBLE_DEVICES"))
        renumber_amd_devices(spank, visible, container);
    if (step.is_script_or_shell)
        return; /* a rank with no peers would make a program wait for them */
    set_unless_the_user_did(spank, own, "RANK", "SLURM_PROCID");
    set_unless_the_user_did(spank, own, "LOCAL_RANK", "SLURM_LOCALID");
}
