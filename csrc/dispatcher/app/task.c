/* Tasks: the count behind a joinable queue.
 *
 * Each message that arrives is a task until some app, not always its taker, says that it is
 * finished. What an app dies holding is written off, and may still be finished by another. */
#include "app.h"

static uint64_t tasks_ended(const struct queue *queue) {
    return queue->tasks.finished + queue->tasks.written_off;
}

/* Those that were taken, and are neither finished nor written off. */
static uint64_t tasks_in_progress(const struct queue *queue) {
    return queue->counters->taken - MIN(tasks_ended(queue), queue->counters->taken);
}

bool ipcrt_tasks_join(struct queue *queue) {
    queue->tasks.joined = tasks_ended(queue) < queue->counters->arrived;
    return !queue->tasks.joined;
}

static void tasks_announce(struct queue *queue) {
    if (queue->tasks.joined && ipcrt_tasks_join(queue))
        NOTIFY(.kind = IPCRT_TASKS_DONE, .subject = queue->number);
}

bool ipcrt_task_finish(struct queue *queue, struct feed *feed) {
    if (feed && !feed->tasks)
        feed_reap(feed);
    if (queue->tasks.finished == queue->counters->arrived)
        return false;
    if (feed && feed->tasks)
        feed->tasks--;
    else
        queue->tasks.delegated = true;
    queue->tasks.written_off -= queue->tasks.written_off && !tasks_in_progress(queue);
    queue->tasks.finished++;
    tasks_announce(queue);
    return true;
}

void ipcrt_tasks_write_off(struct feed *feed) {
    feed_recall(feed);
    feed->queue->tasks.written_off += MIN(feed->tasks, tasks_in_progress(feed->queue));
    feed->tasks = 0;
    tasks_announce(feed->queue);
}

void ipcrt_tasks_inform(struct feed *feed) {
    STORE(feed->state->delegated, feed->queue->tasks.delegated);
}
