// Preloaded into mongod, this moves its wall clock by the seconds that the file
// named in CLOCK_STEP_FILE holds as an int64, and leaves monotonic clocks alone.
// libfaketime would do the same, but mongod hangs at its start with that loaded.
// The clock is read by system call, which is safe before the allocator is ready.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const int64_t no_step;
static const volatile int64_t *step = &no_step;

__attribute__((constructor)) static void map_step(void) {
    step = mmap(NULL, sizeof *step, PROT_READ, MAP_SHARED, open(getenv("CLOCK_STEP_FILE"), O_RDONLY), 0);
    if (step == MAP_FAILED) abort();
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += *step;
    return result;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    int result = syscall(SYS_gettimeofday, now, zone);
    if (result == 0) now->tv_sec += *step;
    return result;
}

time_t time(time_t *into) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (into) *into = now.tv_sec;
    return now.tv_sec;
}

// The kernel knows nothing of the step, so a deadline on the wall clock must lose
// it again. A deadline on the monotonic clock counts from boot, and is far smaller.
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    static int (*wait)(pthread_cond_t *, pthread_mutex_t *, const struct timespec *);
    if (!wait) wait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
    struct timespec real = *deadline;
    if (real.tv_sec > 1000000000) real.tv_sec -= *step;
    return wait(condition, mutex, &real);
}
