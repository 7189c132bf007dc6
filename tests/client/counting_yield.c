/* Preloaded to count a process's yields: those made without the GIL, and those with it. */
__attribute__((weak)) int PyGILState_Check(void);
int yields[2];

int sched_yield(void) {
    if (PyGILState_Check)
        yields[PyGILState_Check()]++;
    return 0;
}
