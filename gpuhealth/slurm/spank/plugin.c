/* Slurm's callbacks. None returns a failure: most would drain the node or let srun exit with 0. */
#include "plugin.h"

SPANK_PLUGIN(gpuhealth, 1)

#define QUOTE(text) #text
#define VALUE_OF(macro) QUOTE(macro)
#define CALLBACK(name)                                                                                       \
    int slurm_spank_##name(spank_t spank __attribute__((unused)), int count __attribute__((unused)),         \
                           char **arguments __attribute__((unused)))

/* The doctor reads this from the file. */
const char gpuhealth_build[] =
    "gpuhealth-build slurm=" VALUE_OF(SLURM_VERSION_NUMBER) " source=" VALUE_OF(SOURCE);

static bool runs_users_tasks;
static int parts; /* of a heterogeneous step. Slurm has the options of each settled in turn */

CALLBACK(init)
{
    read_site(count, arguments);
    if (spank_context() != S_CTX_SLURMD && spank_context() != S_CTX_JOB_SCRIPT)
        register_options(spank);
    else if (site.mistake)
        slurm_error("gpuhealth: %s", site.mistake);
    return 0;
}

CALLBACK(init_post_opt)
{
    if (spank_context() == S_CTX_REMOTE) {
        spank_get_item(spank, S_JOB_ID, &step.job);
        spank_get_item(spank, S_JOB_STEPID, &step.id);
        step.is_batch = step.id == SLURM_BATCH_SCRIPT;
        step.is_script_or_shell = step.is_batch || step.id == SLURM_INTERACTIVE_STEP;
        if ((runs_users_tasks = step.id != SLURM_EXTERN_CONT))
            prepare_step(spank);
    } else if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR) {
        if (++parts == 1) {
            unsetenv(CARRIED_PIN);
            unsetenv(CARRIED_AGREEMENT);
        }
        settle_options(environ);
        if (mistake)
            fail("%s", mistake);
        hand_options_on();
        if (wants_container())
            set_guard();
        /* What local_user_init sets reaches only one of the parts. */
        if (parts > 1 && spank_context() == S_CTX_LOCAL && wants_container() && !getenv(CARRIED_AGREEMENT))
            pin_image(0);
    }
    return 0;
}

CALLBACK(local_user_init)
{
    uint32_t nodes = 0;
    spank_get_item(spank, S_JOB_NNODES, &nodes);
    if (parts == 1 && wants_container() && nodes != 1)
        pin_image(nodes);
    return 0;
}

CALLBACK(user_init)
{
    /* Slurm may look the groups up only just before this. */
    spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &step.user.groups, &step.user.group_count);
    if (runs_users_tasks)
        show_warnings();
    return 0;
}

CALLBACK(task_init)
{
    if (runs_users_tasks)
        start_task(spank);
    return 0;
}

CALLBACK(task_exit)
{
    end_task();
    return 0;
}

CALLBACK(exit)
{
    end_step(); /* if its tasks were not all started */
    remove_holders_cgroup();
    return 0;
}

CALLBACK(job_epilog)
{
    read_site(count, arguments);
    if (spank_get_item(spank, S_JOB_ID, &step.job))
        return 0;
    release_gpu_check(step.job);
    if (!site.mistake)
        clean_up_after_job(spank);
    return 0;
}
