/* One step on one node: what its first task does for all, and what follows its last. */
#include "plugin.h"

#include <pthread.h>
#include <stdatomic.h>

struct step step;

/* Tasks write this as the user, so root checks what it takes from it, or acts as the user. */
static struct shared {
    pthread_mutex_t lock;
    enum { NOT_BEGUN, BEGUN, READY } state;
    pid_t holder;
    unsigned long long holder_started;
    atomic_uint checked, started, commands_ended;
    atomic_bool check_failed, a_task_ended, save_tried;
} *shared;

static int request = -1, answer = -1;
static uint32_t ended_tasks;
static bool checks_gpus;

/* A copy, since Slurm's own list moves as it is changed. */
char **job_environment(spank_t spank)
{
    char **variables = NULL, **copy = NULL;
    spank_get_item(spank, S_JOB_ENV, &variables);
    for (; variables && *variables; variables++)
        append(&copy, *variables);
    return copy;
}

static bool share(void)
{
    void *memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t kind;
    if (memory == MAP_FAILED || (request = memfd_create("request", MFD_CLOEXEC)) < 0 ||
        (answer = memfd_create("answer", MFD_CLOEXEC)) < 0)
        return false;
    shared = memory;
    return !pthread_mutexattr_init(&kind) && !pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) &&
           !pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) &&
           !pthread_mutex_init(&shared->lock, &kind);
}

/* As root, before the tasks are forked. */
void prepare_step(spank_t spank)
{
    char **environment = job_environment(spank);
    if (step.is_batch)
        take_batch_flags(environment);
    settle_options(environment);
    if (lift_guard(spank, environment) && !wants_container())
        mistake = "The step asked for a container, but this node was not told which. Either --export left "
                  "out a PYXIS_CONTAINER_* variable, or its plugstack.conf differs from the submit host's.";
    if (mistake)
        return;
    if (chosen[GPU_PROFILING])
        pause_profiler();
    checks_gpus = chosen[GPU_CHECK] && claim_gpu_check(environment);
    if (!checks_gpus && !wants_container())
        return;
    if (spank_get_item(spank, S_JOB_UID, &step.user.uid) ||
        spank_get_item(spank, S_JOB_GID, &step.user.gid) ||
        spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.local_tasks))
        mistake = "Slurm did not describe this step to the plugin.";
    else if (!share())
        mistake = format("The tasks could not be given shared memory: %s.", strerror(errno));
    if (mistake || !wants_container())
        return;
    note_jobs_container();
    move_holder_soon(&shared->holder);
}

static void check_gpus(char *const *environment)
{
    if (gpus_pass(environment))
        return;
    shared->check_failed = true;
    fail("The step was not started, since --gpu-check=%s did not pass.", chosen[GPU_CHECK]);
}

/* With --gpus-per-task no task can reach another's GPUs, so each tests its own and waits for the rest. */
static void check_gpus_together(char *const *environment)
{
    check_gpus(environment);
    shared->checked++;
    while (shared->checked < step.local_tasks && !shared->a_task_ended)
        usleep(10000);
    if (shared->checked < step.local_tasks)
        _exit(1);
}

/* The last one to end saves the container, inside the step's limits, and fails if that does. */
static _Noreturn void finish_task_with_save(int status)
{
    if (++shared->commands_ended == step.local_tasks && shared->started == step.local_tasks) {
        end_holder(NULL, shared->holder, shared->holder_started);
        bool is_saved = save_in_task(request, answer);
        shared->save_tried = true;
        if (!is_saved && !status)
            _exit(1);
    }
    end_like(status);
}

/* Slurm 24.11 leaves a task its own handlers until the exec, and they would swallow scancel's SIGTERM. */
static void drop_signal_handlers(void)
{
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        if (!sigaction(number, NULL, &action) && action.sa_handler != SIG_IGN)
            signal(number, SIG_DFL);
}

void start_task(spank_t spank)
{
    if (mistake)
        fail("%s", mistake);
    if (!shared)
        return;
    drop_signal_handlers();
    char **environment = job_environment(spank);
    const char *binding = lookup(environment, "SLURMD_TRES_BIND");
    bool each_checks = checks_gpus && binding && strstr(binding, "per_task:");
    if (each_checks)
        check_gpus_together(environment);

    /* A first task that fails ends with the lock held, having said why. The others follow it quietly. */
    if (pthread_mutex_lock(&shared->lock) || shared->state == BEGUN)
        _exit(1);
    if (shared->state == NOT_BEGUN) {
        shared->state = BEGUN;
        if (checks_gpus && !each_checks)
            check_gpus(environment);
        if (wants_container()) {
            shared->holder = start_container(spank, request, answer);
            shared->holder_started = start_time(shared->holder);
        }
        shared->state = READY;
    }
    pthread_mutex_unlock(&shared->lock);

    int status;
    if (wants_container() && chosen[SAVE] && attend_command(request, answer, &status))
        finish_task_with_save(status);
    if (wants_container())
        join_container(spank, request, answer);
    shared->started++;
}

void end_step(void)
{
    if (!shared)
        return;
    bool all_started = shared->started == step.local_tasks;
    if (checks_gpus && (shared->check_failed || shared->state != READY))
        release_gpu_check(step.job); /* so that the job's next step does not go untested */
    end_holder(&step.user, shared->holder, shared->holder_started);
    note_jobs_tmp(answer);
    if (shared->holder && chosen[SAVE] && !shared->save_tried)
        all_started ? save_after_tasks(request, answer) : drop_save(request);
    shared = NULL;
}

void end_task(void)
{
    if (shared)
        shared->a_task_ended = true;
    if (++ended_tasks == step.local_tasks)
        end_step();
}
