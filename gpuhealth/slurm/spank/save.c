/* --container-save. A plugin cannot change a task's status, so each task waits for its command instead. */
#include "plugin.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { CLEANING_SECONDS = 3 };

/* Among them are Slurm's sockets and the task's PMI channel, whose ends others wait for. */
static void close_all_but(int request, int answer)
{
    DIR *open_files = opendir("/proc/self/fd");
    for (struct dirent *entry; open_files && (entry = readdir(open_files));) {
        int file = atoi(entry->d_name);
        if (file > STDERR_FILENO && file != request && file != answer && file != dirfd(open_files))
            close(file);
    }
}

/* Returns false in a new process, which goes on as the task. Returns true once that has ended. */
bool attend_command(int request, int answer, int *status)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    prctl(PR_SET_DUMPABLE, 0); /* this is still a copy of slurmstepd's memory */
    pid_t command = fork();
    if (command < 0)
        fail("The task could not be started: %s.", strerror(errno));
    if (!command) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &before, NULL);
        return false;
    }
    close_all_but(request, answer);
    for (siginfo_t got; waitpid(command, status, WNOHANG) != command;)
        /* A terminal sends its keys to the command too, but a hang-up only to a session's leader. */
        if (sigwaitinfo(&all, &got) > 0 && got.si_signo != SIGCHLD && got.si_pid != command &&
            (got.si_code != SI_KERNEL || got.si_signo == SIGHUP))
            kill(command, got.si_signo);
    return true;
}

/* As a process with this wait status did. */
void end_like(int status)
{
    if (WIFSIGNALED(status)) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, WTERMSIG(status));
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
        sigprocmask(SIG_UNBLOCK, &one, NULL);
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static int run_verb(const char *verb, int request, struct child child)
{
    child.input = request;
    child.output = -1;
    child.blocks_signals = true;
    return lseek(request, 0, SEEK_SET) ? -1 : run_runtime(verb, child);
}

/* In the last task, as the user. */
bool save_in_task(int request, int answer)
{
    if (!run_verb("save", request, (struct child){.errors = STDERR_FILENO}))
        return true;
    run_verb("drop-save", request, (struct child){.errors = -1, .seconds = CLEANING_SECONDS});
    tell("%s", lookup(read_records(answer), "unsaved"));
    return false;
}

/* In slurmstepd, which is root and whose standard error is not the user's, once SIGKILL has taken the tasks.
 * Slurm drains the node if the step now outlasts UnkillableStepTimeout. */
void save_after_tasks(int request, int answer)
{
    int messages = memfd_create("messages", MFD_CLOEXEC), allowed = slurm_settings()->unkillable_timeout / 2;
    struct child child = {.errors = messages, .user = &step.user, .seconds = allowed ? allowed : 1};
    child.cgroup = make_cgroup("gpuhealth"); /* beside those to which Slurm repeats its SIGKILL */
    int status = run_verb("save", request, child);
    char *text = read_whole(messages, NULL);
    text[strnlen(text, 8192)] = 0;
    for (char **line = split(text, "\n"); line && *line; line++)
        if (**line)
            slurm_spank_log("%s", *line);
    if (status < 0)
        slurm_spank_log("gpuhealth: A step that was killed has %d s for its save.", child.seconds);
    if (status) {
        slurm_spank_log("gpuhealth: %.4096s", lookup(read_records(answer), "unsaved") ?: "");
        child.seconds = CLEANING_SECONDS;
        run_verb("drop-save", request, child);
    }
    remove_cgroup(child.cgroup);
    close(messages);
}

/* In slurmstepd, for a step that did not start. */
void drop_save(int request)
{
    struct child child = {.errors = -1, .user = &step.user, .seconds = CLEANING_SECONDS};
    run_verb("drop-save", request, child);
}
