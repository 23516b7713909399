//! The worker threads. They spin, then yield, then park, so a busy trainer finds them awake and an idle one is free.

use parking_lot::Mutex;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The most threads in a pool: the gate has 12 bits for a count of them.
pub const MAX_THREADS: usize = 1024;
/// How often a waiting thread looks before it offers its core to others.
const SPINS: usize = 128;
/// How long a worker without work stays awake.
const PATIENCE: Duration = Duration::from_micros(400);

// The fields of the gate, from the lowest bit: the workers inside, the job's width, and the job's number.
const INSIDE: u64 = 0xfff;
const WIDTH_SHIFT: u32 = 12;
const NUMBER_SHIFT: u32 = 24;

/// Does the task with the first number on the thread with the second.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A set of threads that share out one job at a time. The caller is thread 0.
pub struct Threads {
    shared: Arc<Shared>,
    /// Started by the first job that wants them.
    workers: OnceLock<Vec<Thread>>,
    /// The number of the last job, locked while a job runs.
    jobs: Mutex<u64>,
}

struct Shared {
    /// Workers numbered below the width may enter; a width of 0 admits none.
    gate: Padded<AtomicU64>,
    job: UnsafeCell<Option<Job<'static>>>,
    seats: Box<[Padded<Seat>]>,
    stopped: AtomicBool,
}

// SAFETY: `job` is written only by the holder of `jobs` while the gate is shut and empty, and read only inside it.
unsafe impl Sync for Shared {}

#[derive(Default)]
struct Seat {
    /// The thread's own tasks that no one has taken: the first in the low half, the end in the high half.
    tasks: AtomicU64,
    asleep: AtomicBool,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl Threads {
    /// A pool of this many threads, counting the caller.
    pub fn new(count: usize) -> Self {
        let seats = (0..count.clamp(1, MAX_THREADS)).map(|_| Padded::default()).collect();
        let shared = Shared { gate: Padded::default(), job: None.into(), seats, stopped: AtomicBool::new(false) };
        Self { shared: Arc::new(shared), workers: OnceLock::new(), jobs: Mutex::new(0) }
    }

    /// The number of threads.
    pub fn count(&self) -> usize {
        self.shared.seats.len()
    }

    /// Starts the workers, and returns when they no longer allocate. If the system refuses some, the rest do their share.
    pub fn start(&self) -> &[Thread] {
        self.workers.get_or_init(|| {
            let spawn = |number| {
                let (shared, running) = (self.shared.clone(), Arc::new(std::sync::Barrier::new(2)));
                let announce = running.clone();
                let worker = thread::Builder::new().name(format!("soklyn-{number}")).spawn(move || {
                    announce.wait();
                    shared.serve(number);
                });
                worker.ok().inspect(|_| _ = running.wait()).map(|worker| worker.thread().clone())
            };
            (1..self.count()).map_while(spawn).collect()
        })
    }

    /// Does every task on up to `width` threads, or alone if another caller has the pool.
    ///
    /// Each thread starts on its own run of the tasks, so that it meets the same rows in one kernel after another.
    pub fn run(&self, tasks: usize, width: usize, job: Job) {
        let Some(mut number) = self.jobs.try_lock() else {
            return (0..tasks).for_each(|task| job(task, 0));
        };
        let (shared, workers) = (&*self.shared, self.start());
        let width = width.min(workers.len() + 1);
        for (index, seat) in shared.seats[..width].iter().enumerate() {
            let bound = |index: usize| (tasks as u64 * index as u64).div_ceil(width as u64);
            seat.0.tasks.store(bound(index) | bound(index + 1) << 32, Relaxed);
        }
        // SAFETY: the gate is shut and empty, and `Closing` makes it so again before the borrow of `job` ends.
        unsafe { *shared.job.get() = Some(std::mem::transmute::<Job, Job<'static>>(job)) };
        *number += 1;
        let _closing = Closing(shared);
        shared.gate.0.store(*number << NUMBER_SHIFT | (width as u64) << WIDTH_SHIFT, SeqCst);
        for (seat, worker) in shared.seats[1..width].iter().zip(workers) {
            if seat.0.asleep.load(SeqCst) && seat.0.asleep.swap(false, SeqCst) {
                worker.unpark();
            }
        }
        shared.work(0, width, job);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        self.workers.get().into_iter().flatten().for_each(Thread::unpark);
    }
}

/// Shuts the gate, and waits for those inside. A worker that never got a core is thus never waited for.
struct Closing<'a>(&'a Shared);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let gate = &self.0.gate.0;
        gate.fetch_and(!(INSIDE << WIDTH_SHIFT), AcqRel);
        while !spin_until(|| gate.load(Acquire) & INSIDE == 0) {
            thread::yield_now();
        }
    }
}

fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    (0..SPINS).any(|_| {
        done() || {
            std::hint::spin_loop();
            false
        }
    })
}

impl Shared {
    fn serve(&self, me: usize) {
        let width = |gate: u64| (gate >> WIDTH_SHIFT & INSIDE) as usize;
        let mut served = 0;
        loop {
            let wanted = |gate: u64| width(gate) > me && gate >> NUMBER_SHIFT != served;
            let idle_since = Instant::now();
            while !spin_until(|| wanted(self.gate.0.load(Relaxed))) {
                if self.stopped.load(SeqCst) {
                    return;
                }
                if idle_since.elapsed() < PATIENCE {
                    thread::yield_now();
                    continue;
                }
                let asleep = &self.seats[me].0.asleep;
                asleep.store(true, SeqCst);
                if !wanted(self.gate.0.load(SeqCst)) {
                    thread::park();
                }
                asleep.store(false, SeqCst);
                break;
            }
            if let Ok(gate) = self.gate.0.fetch_update(Acquire, Relaxed, |gate| wanted(gate).then_some(gate + 1)) {
                served = gate >> NUMBER_SHIFT;
                // SAFETY: this thread is inside the gate, so the job is set and its caller waits.
                if let Some(job) = unsafe { *self.job.get() } {
                    // Unwinding would leave the caller waiting for ever.
                    let work = std::panic::AssertUnwindSafe(|| self.work(me, width(gate), job));
                    std::panic::catch_unwind(work).unwrap_or_else(|_| std::process::abort());
                }
                self.gate.0.fetch_sub(1, Release);
            }
        }
    }

    /// Takes its own tasks from the front, then those of the others from the back.
    fn work(&self, me: usize, width: usize, job: Job) {
        for owner in (me..width).chain(0..me) {
            let split = |tasks: u64| (tasks as u32 as usize, (tasks >> 32) as usize);
            let take = |tasks: u64| {
                let (first, end) = split(tasks);
                (first < end).then(|| if owner == me { tasks + 1 } else { tasks - (1 << 32) })
            };
            while let Ok((first, end)) = self.seats[owner].0.tasks.fetch_update(Relaxed, Relaxed, take).map(split) {
                job(if owner == me { first } else { end - 1 }, me);
            }
        }
    }
}
