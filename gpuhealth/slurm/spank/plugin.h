/* What the plugin's files share. The work itself is done by the Python runtime. */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

/* Slurm exports thousands of names, and any of them would take the place of ours. */
#pragma GCC visibility push(hidden)

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* text.c. Memory is never freed: each process serves one step. A list ends with NULL, or is NULL. */
char *format(const char *pattern, ...) PRINTF_LIKE;
void tell(const char *pattern, ...) PRINTF_LIKE;
_Noreturn void fail(const char *pattern, ...) PRINTF_LIKE;
void append(char ***list, const char *item);
char **split(const char *text, const char *separators);
const char *lookup(char *const *pairs, const char *name);
char **lookup_all(char *const *pairs, const char *name);
bool same(const char *one, const char *other);
int parse_boolean(const char *text);
char *read_whole(int file, size_t *size);
char **read_records(int file);
bool write_records(int file, char *const *records);

/* site.c: the options in plugstack.conf. */
struct site {
    const char *python, *runtime, *launcher, *flag_prefix, *run_directory, *mistake;
    char **variables;
    bool execute_entrypoint, job_scope, sbatch_support;
};
extern struct site site;
void read_site(int count, char **arguments);
bool make_note(const char *path);
const slurm_conf_t *slurm_settings(void);

/* options.c: the user's flags and variables. */
enum key {
    IMAGE, NAME, MOUNTS, WORKDIR, SAVE, ENV, UNSHARE,
    MOUNT_HOME, REMAP_ROOT, WRITABLE, ENTRYPOINT, ENTRYPOINT_LOG,
    GPU_CHECK, GPU_PROFILING, KEYS
};
extern const char *chosen[KEYS], *mistake;
void register_options(spank_t spank);
void take_batch_flags(char *const *environment);
void settle_options(char *const *environment);
void hand_options_on(void);
bool wants_container(void);
char **options_as_records(void);

/* These reach the nodes even under --export=NONE, since they begin with SLURM_. */
#define CARRIED "SLURM_GPUHEALTH_"
#define CARRIED_PIN CARRIED "PIN"
#define CARRIED_AGREEMENT CARRIED "AGREEMENT"
#define CARRIED_JOB_CHECK CARRIED "JOB_CHECK"

/* guard.c */
void set_guard(void);
bool lift_guard(spank_t spank, char *const *environment);

/* child.c */
struct user {
    uid_t uid;
    gid_t gid, *groups;
    int group_count;
};
struct child {
    char **arguments, **variables; /* the variables come after the site's */
    int input, output, errors;     /* -1: /dev/null */
    int seconds;                   /* 0: no deadline */
    const struct user *user;       /* NULL: the caller */
    const char *cgroup;            /* NULL: the caller's */
    bool blocks_signals;
};
int run(const struct child *child);
int run_runtime(const char *verb, struct child child);
int run_command(const char *verb, const char *argument, struct child child);
bool remove_if_empty(const struct user *user, const char *directory);
void end_holder(const struct user *user, pid_t pid, unsigned long long started);
unsigned long long start_time(pid_t pid);

/* step.c: one step on one node. */
struct step {
    uint32_t job, id, local_tasks;
    bool is_batch, is_script_or_shell;
    struct user user;
};
extern struct step step;
char **job_environment(spank_t spank);
void prepare_step(spank_t spank);
void start_task(spank_t spank);
void end_task(void);
void end_step(void);

/* container.c */
void pin_image(uint32_t nodes);
pid_t start_container(spank_t spank, int request, int answer);
void join_container(spank_t spank, int request, int answer);
void note_jobs_container(void);
void note_jobs_tmp(int answer);
void clean_up_after_job(spank_t spank);

/* save.c */
bool attend_command(int request, int answer, int *status);
_Noreturn void end_like(int status);
bool save_in_task(int request, int answer);
void save_after_tasks(int request, int answer);
void drop_save(int request);

/* cgroup.c */
const char *make_cgroup(const char *name);
bool enter_cgroup(const char *cgroup, pid_t pid);
void remove_cgroup(const char *cgroup);
void move_holder_soon(const pid_t *holder);
void remove_holders_cgroup(void);

/* environment.c */
void take_environment(spank_t spank, char *const *first_task, char *const *container);

/* health.c */
void show_warnings(void);
void pause_profiler(void);
bool claim_gpu_check(char *const *environment);
void release_gpu_check(uint32_t job);
bool gpus_pass(char *const *environment);

#pragma GCC visibility pop
