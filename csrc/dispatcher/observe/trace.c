/* Tracing: each tracer has a bounded log of events, which it collects when it likes. What does not
 * fit is only counted, so a slow tracer holds up nothing. */
#include "../queue/queue.h"

#define LOG_BYTES (256u << 10)

struct tracer {
    struct list in_tracers;
    size_t size, body_bytes;
    uint64_t missed;
    unsigned bit; /* in an origin's `tracers` */
    char addresses[2 * IPCRT_MAX_NAME + 2], topics[2 * IPCRT_MAX_NAME + 2];
    char log[LOG_BYTES];
};

static struct list tracers = {&tracers, &tracers};
static uint64_t tracers_version;
static unsigned bits_in_use;

static unsigned tracers_of(struct origin *origin) {
    if (origin->tracers_version == tracers_version)
        return origin->tracers;
    const char *to = origin_field(origin, IPCRT_TO_FIELD);
    const char *topic = origin_field(origin, IPCRT_TOPIC_FIELD);
    origin->tracers_version = tracers_version;
    origin->tracers = 0;
    EACH (struct tracer, tracer, &tracers, in_tracers) {
        if (ipcrt_pattern_match(tracer->addresses, origin->sender) ||
            ipcrt_pattern_match(tracer->addresses, to) ||
            (*topic && ipcrt_pattern_match(tracer->topics, topic)))
            origin->tracers |= tracer->bit;
    }
    return origin->tracers;
}

static void tracer_append(struct tracer *tracer, const void *bytes, size_t size) {
    if (size)
        memcpy(tracer->log + tracer->size, bytes, size);
    tracer->size += size;
}

static void tracer_log(struct tracer *tracer, unsigned step, unsigned code, struct origin *origin,
                       const struct entry *entry, const char *note) {
    struct ipcrt_traced event = {.time_ns = clocks.wall_ns,
                                 .step = (uint16_t)step,
                                 .code = (uint16_t)code,
                                 .origin_size = (uint32_t)origin->size,
                                 .note_size = (uint32_t)strlen(note)};
    const uint8_t *payload = entry && entry->body ? entry->body->data : NULL;
    if (entry) {
        event.serial = entry->serial;
        event.body_size = entry->shape.body;
        event.priority = entry->priority;
        event.persistent = entry->flags & IPCRT_PERSISTENT;
    }
    if (payload) {
        event.excerpt_size = (uint32_t)MIN(entry->shape.body, tracer->body_bytes);
        event.headers_size = entry->shape.headers;
        event.correlation_size = entry->shape.correlation;
    }
    size_t tail_size = (size_t)event.headers_size + event.correlation_size;
    if (sizeof event + origin->size + event.note_size + event.excerpt_size + tail_size >
        LOG_BYTES - tracer->size) {
        tracer->missed++;
        return;
    }
    tracer_append(tracer, &event, sizeof event);
    tracer_append(tracer, origin->bytes, origin->size);
    tracer_append(tracer, note, event.note_size);
    tracer_append(tracer, payload, event.excerpt_size);
    tracer_append(tracer, payload ? payload + entry->shape.body : NULL, tail_size);
}

static void trace_to_all(unsigned step, unsigned code, struct origin *origin,
                         const struct entry *entry, const char *note) {
    unsigned wanted = tracers_of(origin);
    EACH (struct tracer, tracer, &tracers, in_tracers) {
        if (tracer->bit & wanted && tracer->missed)
            tracer->missed++; /* so that the gap is all in one place */
        else if (tracer->bit & wanted)
            tracer_log(tracer, step, code, origin, entry, note);
    }
}

static void trace_entry(const struct entry *entry, unsigned step, unsigned code, const char *note) {
    if (!entry->flow->queue->kind.untraced)
        trace_to_all(step, code, entry->flow->origin, entry, note ? note : "");
}

void ipcrt_trace_refusal(struct origin *origin, unsigned step, const char *why) {
    trace_to_all(step, 0, origin, NULL, why);
}

struct tracer *ipcrt_tracer_open(const char *addresses, const char *topics, size_t body_bytes) {
    if (bits_in_use == (1u << IPCRT_TRACERS) - 1)
        return NULL;
    struct tracer *tracer = NEW(struct tracer);
    snprintf(tracer->addresses, sizeof tracer->addresses, "%s", addresses);
    snprintf(tracer->topics, sizeof tracer->topics, "%s", topics);
    tracer->body_bytes = body_bytes;
    tracer->bit = ~bits_in_use & (bits_in_use + 1);
    bits_in_use |= tracer->bit;
    list_add(&tracers, &tracer->in_tracers);
    tracers_version++;
    active_tracer = trace_entry;
    return tracer;
}

void ipcrt_tracer_close(struct tracer *tracer) {
    bits_in_use &= ~tracer->bit;
    list_remove(&tracer->in_tracers);
    free(tracer);
    if (!bits_in_use)
        active_tracer = NULL;
}

const char *ipcrt_tracer_collect(struct tracer *tracer, size_t *size, uint64_t *missed) {
    *size = tracer->size;
    *missed = tracer->missed;
    tracer->size = tracer->missed = 0;
    return tracer->log;
}
