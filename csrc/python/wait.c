/* Draining a connection and waiting on it, with the GIL held for as long as that pays. */
#include <unistd.h>

#include "glue.h"

#define GIL_SPIN_NS (10 * MICROSECONDS)
#define SLOW_GIL_NS (200 * MICROSECONDS)

static uint64_t gil_contended_until_ns;

/* Returns whether Python must look at the connection. */
bool connection_drain(Connection *self) {
    if (UNLIKELY(ipcrt_connection_inherited(&self->core)))
        return true;
    bool usable = ipcrt_connection_usable(&self->core);
    bool must_fetch = is_given(self->replies) && connection_take_replies(self);
    for (struct ipcrt_event event; ipcrt_connection_next_event(&self->core, &event);)
        connection_apply_event(self, &event);
    if (UNLIKELY(self->core.release_count) && usable)
        ipcrt_connection_send_releases(&self->core);
    return !usable || must_fetch || ipcrt_connection_control_unread(&self->core);
}

/* The bell stays open while another thread might be polling it. */
void connection_close_bell(Connection *self) {
    if (LOAD(self->core.ended) && !self->sleepers && self->core.bell >= 0) {
        close(self->core.bell);
        self->core.bell = -1;
    }
}

/* A yield can last a whole time slice, so a spin that kept the GIL would hold up other threads. It
 * keeps the GIL, briefly, only if there are none, or beside a busy one: getting the GIL back from
 * that takes 5 ms, which the other threads have to bear anyway. */
static bool spin_may_keep_gil(uint64_t now_ns) {
    PyThreadState *thread = PyThreadState_Get();
    return now_ns < gil_contended_until_ns ||
           (PyInterpreterState_ThreadHead(thread->interp) == thread && !PyThreadState_Next(thread));
}

static void gil_retake(PyThreadState *thread, uint64_t before_ns) {
    PyEval_RestoreThread(thread);
    uint64_t now_ns = monotonic_ns();
    if (now_ns - before_ns > SLOW_GIL_NS)
        gil_contended_until_ns = now_ns + SECONDS;
}

/* Waits for the signal to change. False if a signal handler raised. */
bool connection_wait(Connection *self, uint32_t seen, double deadline) {
    struct ipcrt_connection *core = &self->core;
    ipcrt_connection_urge(core);
    uint64_t deadline_ns = seconds_to_ns(deadline), start_ns = monotonic_ns(), now_ns = start_ns;
    uint64_t until_ns = MIN(start_ns + ipcrt_spin_wait_ns(&core->spin, now_ns), deadline_ns);
    uint64_t gil_until_ns = spin_may_keep_gil(now_ns) ? MIN(until_ns, start_ns + GIL_SPIN_NS) : 0;
    bool changed = ipcrt_connection_spin(core, &core->spin, seen, &now_ns, gil_until_ns);
    if (!changed && now_ns < until_ns) {
        struct ipcrt_spin_wait spin = core->spin;
        PyThreadState *thread = PyEval_SaveThread();
        changed = ipcrt_connection_spin(core, &spin, seen, &now_ns, until_ns);
        gil_retake(thread, now_ns);
        core->spin = spin;
    }
    if (!changed) {
        if (PyErr_CheckSignals() < 0)
            return false;
        self->sleepers++;
        PyThreadState *thread = PyEval_SaveThread();
        ipcrt_connection_sleep(core, seen, deadline_ns);
        now_ns = monotonic_ns();
        gil_retake(thread, now_ns);
        self->sleepers--;
        connection_close_bell(self);
    }
    ipcrt_spin_wait_learn(&core->spin, now_ns - start_ns);
    return PyErr_CheckSignals() == 0;
}
