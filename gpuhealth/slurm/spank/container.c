/* Asks the runtime for a container, and puts a task inside it. */
#include "plugin.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pwd.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { PIN_SECONDS = 60, REMOVE_SECONDS = 30, MOST_NAMESPACES = 8 };

static char **with_site(char **records)
{
    const char *config = lookup(site.variables, "GPUHEALTH_CONFIG");
    append(&records, site.job_scope ? "scope=job" : "scope=global");
    if (config)
        append(&records, format("config=%s", config));
    return records;
}

/* Slurm has already entered the job's directory. PWD may have the name that the user knows it by. */
static const char *submit_directory(char *const *environment)
{
    const char *known = lookup(environment, "PWD"), *real = getcwd(NULL, 0);
    struct stat there, here;
    if (known && *known == '/' && !stat(known, &there) && !stat(".", &here) && there.st_dev == here.st_dev &&
        there.st_ino == here.st_ino)
        return known;
    return real ? real : "/";
}

static char **request_for(char *const *environment)
{
    char **records = with_site(options_as_records());
    append(&records, format("cwd=%s", submit_directory(environment)));
    for (; environment && *environment; environment++)
        append(&records, format("environment=%s", *environment));
    return records;
}

/* In srun, so that every node takes the same image. `nodes` is 0 where their number is not known. */
void pin_image(uint32_t nodes)
{
    char **records = request_for(environ), said[4096] = "";
    const uint16_t *ports = slurm_settings()->srun_port_range;
    append(&records, format("nodes=%u", nodes));
    if (ports && ports[0])
        append(&records, format("ports=%u-%u", ports[0], ports[1]));
    /* Our end stays open: the process that compares the nodes' images ends when it closes. */
    int request = memfd_create("request", MFD_CLOEXEC), ends[2];
    if (write_records(request, records) && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        struct child child = {
            .input = request, .output = ends[1], .errors = STDERR_FILENO, .seconds = PIN_SECONDS};
        run_runtime("pin", child);
        recv(ends[0], said, sizeof said - 1, MSG_DONTWAIT);
        close(ends[1]);
    }
    close(request);
    char **lines = split(said, "\n");
    setenv(CARRIED_AGREEMENT, lines && **lines ? *lines : "failed", true);
    if (lines && lines[1] && *lines[1])
        setenv(CARRIED_PIN, lines[1], true);
}

/* In the first task, as the user. Returns the holder's pid, or ends the task. */
pid_t start_container(spank_t spank, int request, int answer)
{
    char **environment = job_environment(spank), **records = request_for(environment), **command;
    const char *pin = lookup(environment, CARRIED_PIN), *agreement = lookup(environment, CARRIED_AGREEMENT);
    int count;
    append(&records, format("job=%u", step.job));
    if (agreement)
        append(&records, format("agreement=%s", agreement));
    if (pin)
        append(&records, format("pin=%s", pin));
    if (step.is_batch && !spank_get_item(spank, S_JOB_ARGV, &count, &command) && count)
        append(&records, format("script=%s", *command));
    if (!write_records(request, records))
        fail("The container's request could not be written: %s.", strerror(errno));

    int status =
        run_runtime("start", (struct child){.input = request, .output = answer, .errors = STDERR_FILENO});
    if (status < 0 || status > 128)
        fail("The container's start was cut short (status %d).", status);
    if (status)
        _exit(1); /* the runtime has said why */
    char **said = read_records(answer);
    const char *pid = lookup(said, "pid"), *to_save = lookup(said, "to-save");
    if (to_save && !write_records(request, (char *[]){format("to-save=%s", to_save), NULL}))
        fail("The container's request could not be written: %s.", strerror(errno));
    if (!pid || atoi(pid) <= 1)
        fail("The runtime named no container. Run `gpuhealth slurm install` again.");
    return atoi(pid);
}

static void join_namespaces(const char *pid, char **names)
{
    int files[MOST_NAMESPACES], count = 0;
    /* All are opened first, since /proc may look different from inside. */
    for (; names && names[count] && count < MOST_NAMESPACES; count++)
        if ((files[count] = open(format("/proc/%s/ns/%s", pid, names[count]), O_RDONLY | O_CLOEXEC)) < 0)
            fail("The container has gone: its %s namespace gives '%s'.", names[count], strerror(errno));
    if (!count)
        fail("The runtime named no namespace to join.");
    for (int at = 0; at < count; at++)
        if (setns(files[at], 0))
            fail("The container's %s namespace cannot be joined: %s.", names[at], strerror(errno));
}

static void install_filter(const char *hex)
{
    static struct sock_filter code[BPF_MAXINSNS];
    size_t size = hex ? strlen(hex) / 2 : 0;
    if (size > sizeof code || size % sizeof *code)
        fail("The runtime's seccomp filter is damaged.");
    for (size_t at = 0; at < size; at++)
        ((unsigned char *)code)[at] = strtol((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16);
    struct sock_fprog program = {size / sizeof *code, code};
    /* Without the flag, kernels before 5.16 turn on a mitigation that slows the task. */
    if (size && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program))
        fail("The seccomp filter was refused: %s.", strerror(errno));
}

void join_container(spank_t spank, int request, int answer)
{
    char **said = read_records(answer);
    const char *directory = lookup(said, "cwd");
    join_namespaces(lookup(said, "pid"), split(lookup(said, "namespaces"), ","));
    install_filter(lookup(said, "seccomp"));
    if (chdir(directory ? directory : "/"))
        fail("The container's directory %s cannot be entered: %s.", directory ? directory : "/",
             strerror(errno));
    take_environment(spank, lookup_all(read_records(request), "environment"),
                     lookup_all(said, "environment"));
}

static char *note_path(void)
{
    return format("%s/slurm/containers.%u", site.run_directory, step.job);
}

/* So that the epilog of a job with no container starts no Python. */
void note_jobs_container(void)
{
    make_note(note_path());
}

/* So that the epilog starts none for an empty /tmp either, while the next job is starting. */
void note_jobs_tmp(int answer)
{
    const char *tmp = lookup(read_records(answer), "tmp");
    int note = tmp ? open(note_path(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (note < 0)
        return;
    dprintf(note, "%.4096s%c", tmp, 0);
    close(note);
}

/* Removes the job's /tmp, and its containers under container_scope=job. */
void clean_up_after_job(spank_t spank)
{
    int note = open(note_path(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (note < 0 && !site.job_scope)
        return;
    const char *tmp = read_whole(note, NULL);
    close(note);
    unlink(note_path());
    static gid_t groups[1024];
    struct user user = {.groups = groups, .group_count = COUNT(groups)};
    struct passwd *account;
    if (spank_get_item(spank, S_JOB_UID, &user.uid) || !(account = getpwuid(user.uid)))
        return;
    user.gid = account->pw_gid;
    if (getgrouplist(account->pw_name, user.gid, groups, &user.group_count) < 0)
        user.group_count = 0;
    if (!site.job_scope && remove_if_empty(&user, tmp))
        return;
    char **records = with_site(NULL);
    append(&records, format("job=%u", step.job));
    int request = memfd_create("request", MFD_CLOEXEC);
    struct child child = {
        .input = request, .output = -1, .errors = -1, .seconds = REMOVE_SECONDS, .user = &user};
    if (!write_records(request, records) || run_runtime("remove-job", child))
        slurm_error("gpuhealth: The containers of job %u were not all removed.", step.job);
    close(request);
}
