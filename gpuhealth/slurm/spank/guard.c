/* Keeps a step that wants a container from running on a node that does not load this plugin.
 *
 * Slurm drops a flag that no plugin on the node knows, and lets a plugin change neither a batch script nor
 * every kind of command. But it applies SLURM_RLIMIT_* just before each task's exec. So the step is sent with
 * a limit under which no program can start, and the node's plugin takes that away.
 */
#include "plugin.h"

#include <sys/resource.h>

static const struct limit {
    int resource;
    const char *name, *value;
} limits[] = {
    /* U has it applied whatever PropagateResourceLimits says. To Linux, 0 would mean the hard limit. */
    {RLIMIT_DATA, "SLURM_RLIMIT_DATA", "U1"},
    /* Slurm shows the user a value that is no number. */
    {RLIMIT_RSS, "SLURM_RLIMIT_RSS",
     "gpuhealth: This node cannot start the container, since its plugin is missing or out of date. "
     "The task is stopped. The admin can check the node with: gpuhealth slurm doctor"},
};

static char *carrier_of(const struct limit *limit)
{
    return format(CARRIED "%s", limit->name + strlen("SLURM_"));
}

/* In srun and sbatch. */
void set_guard(void)
{
    static bool is_set;
    if (is_set || strstr(program_invocation_short_name, "salloc"))
        return; /* salloc starts no task, and each of its sruns sets its own */
    is_set = true;
    char **variables = NULL;
    for (const struct limit *limit = limits; limit < limits + COUNT(limits); limit++) {
        struct rlimit own;
        getrlimit(limit->resource, &own);
        setenv(carrier_of(limit), format("%lu", (unsigned long)own.rlim_cur), true);
        setenv(limit->name, limit->value, true);
    }
    for (char **each = environ; *each; each++)
        append(&variables, *each);
    /* Slurm sets these after our callback. It changes the first of two entries, but sends the last. */
    for (const struct limit *limit = limits; limit < limits + COUNT(limits); limit++)
        append(&variables, format("%s=%s", limit->name, limit->value));
    environ = variables;
}

/* On the node. Returns whether there was one. */
bool lift_guard(spank_t spank, char *const *environment)
{
    if (!lookup(environment, carrier_of(limits)))
        return false;
    for (const struct limit *limit = limits; limit < limits + COUNT(limits); limit++) {
        const char *own = lookup(environment, carrier_of(limit));
        own ? spank_setenv(spank, limit->name, own, true) : spank_unsetenv(spank, limit->name);
        spank_unsetenv(spank, carrier_of(limit));
    }
    return true;
}
