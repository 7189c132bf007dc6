"""Systems compete for one queue, and none keeps what its consumers are not about to take."""

import time

from support import PATIENCE, Background, wait_until


def fill(app, queue, count):
    bodies = [b"%d" % number for number in range(count)]
    app.send_many(queue, bodies, confirm="arrived")[-1].wait(PATIENCE)
    return bodies


def take(app, queue, count):
    return [app.recv(queue, timeout=PATIENCE) for _ in range(count)]


def finish(app, queue, count):
    for _ in range(count):
        with app.recv(queue, timeout=PATIENCE) as job:
            yield job.body


def test_system_that_stops_reading_gives_back_what_it_fetched(join, queue, plain):
    app = join(settings="max_deliveries = 1").connect()
    bodies = fill(app, queue, 1500)
    assert (plain.ready(), plain.declare().consumer_count) == (1500, 0)
    done = list(finish(app, queue, 700))
    held = app.recv(queue, timeout=PATIENCE)
    wait_until(lambda: plain.ready() == 799, "the untaken to go back")
    done += [held.body, *finish(app, queue, 799)]
    assert sorted(done) == sorted(bodies)


def test_jobs_go_back_when_their_consumer_leaves_after_fetching_has_stopped(join, queue, plain):
    app = join().connect()
    fill(app, queue, 20)
    take(app, queue, 20)
    fill(app, queue, 1)
    wait_until(lambda: plain.ready() == 1, "the gateway to stop fetching")
    app.close()
    wait_until(lambda: plain.ready() == 21, "the jobs to go back")


def test_widening_the_prefetch_repeats_and_reorders_nothing(join, queue):
    app = join().connect()
    bodies, got = fill(app, queue, 1000), []
    while len(got) < len(bodies):
        for job in app.recv_many(queue, timeout=PATIENCE):
            got.append((job.body, job.deliveries))
            job.ack()
    assert got == [(body, 1) for body in bodies]


def test_slow_jobs_are_spread_over_the_systems(join, queue):
    apps = [join(name).connect() for name in ("shop", "depot")]
    fill(apps[0], queue, 8)

    def work(app):
        bodies = []
        for job in app.messages(queue, timeout=1):
            with job:
                bodies.append(job.body)
                time.sleep(0.6)
        return bodies

    shares = [worker.result() for worker in [Background(work, app) for app in apps]]
    assert sum(map(len, shares)) == 8
    assert min(map(len, shares)) >= 3


def test_consumer_may_hold_more_than_the_widest_prefetch(join, queue, plain, rng):
    system = join()
    app = system.connect()
    bodies = fill(app, queue, 1000)
    jobs = take(app, queue, 1000)
    assert [job.body for job in jobs] == bodies
    rng.shuffle(jobs)
    for job in jobs[10:]:
        job.ack()
    app.close()
    system.stop()
    wait_until(lambda: plain.ready() >= 10, "those not acknowledged to go back")
    assert plain.ready() == 10
    assert {plain.take().body for _ in range(10)} == {job.body for job in jobs[:10]}
