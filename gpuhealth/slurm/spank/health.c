/* The node's warnings, --gpu-check and --gpu-profiling. */
#include "plugin.h"

enum { PAUSE_SECONDS = 10, MOST_WARNING_BYTES = 16384 };

static bool pause_failed;

void show_warnings(void)
{
    /* slurmstepd sets this for itself. The job's own variables do not reach it. */
    const char *node = getenv("SLURMD_NODENAME") ? getenv("SLURMD_NODENAME") : "this node";
    if (pause_failed)
        slurm_spank_log("gpuhealth: %s: WARN --gpu-profiling could not pause the counters.", node);
    struct stat found;
    int file =
        open(format("%s/slurm/warnings", site.run_directory), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    if (!fstat(file, &found) && S_ISREG(found.st_mode) && found.st_uid == 0 && !(found.st_mode & S_IWOTH) &&
        found.st_size <= MOST_WARNING_BYTES)
        for (char **line = split(read_whole(file, NULL), "\n"); line && *line; line++)
            if (**line)
                slurm_spank_log("gpuhealth: %s: %s", node, *line);
    close(file);
}

/* As root, so with nothing of the job's but its number. */
void pause_profiler(void)
{
    struct child child = {.input = -1, .output = -1, .errors = -1, .seconds = PAUSE_SECONDS};
    pause_failed = run_command("pause-profiler", format("%u", step.job), child);
}

static char *claim_path(uint32_t job)
{
    return format("%s/slurm/gpu-check.%u", site.run_directory, job);
}

/* Every step inherits the flag of sbatch or salloc. Only the job's first step on a node acts on it. */
bool claim_gpu_check(char *const *environment)
{
    if (!same(lookup(environment, CARRIED_JOB_CHECK), chosen[GPU_CHECK]))
        return true;
    return make_note(claim_path(step.job));
}

void release_gpu_check(uint32_t job)
{
    unlink(claim_path(job));
}

/* In a task, as the user. */
bool gpus_pass(char *const *environment)
{
    static const char *const names[] = {
        "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",   "SLURM_JOB_ID",        "SLURM_JOB_GPUS",
        "SLURM_STEP_GPUS",      "SLURMD_NODENAME",     "HOME",
    };
    struct child child = {.input = -1, .output = STDERR_FILENO, .errors = STDERR_FILENO};
    for (size_t at = 0; at < COUNT(names); at++)
        if (lookup(environment, names[at]))
            append(&child.variables, format("%s=%s", names[at], lookup(environment, names[at])));
    return !run_command("gpu-check", chosen[GPU_CHECK], child);
}
