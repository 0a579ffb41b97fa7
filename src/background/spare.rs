//! Work that cannot give way by itself, such as parsing YAML, done in the time that calls leave over.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

/// Work that gets less than [`LEAST_SHARE`] of a core for this long is starving.
const PATIENCE: Duration = Duration::from_millis(400);
const LEAST_SHARE: f64 = 0.15;
/// Longer than a time slice, which even a starving thread gets.
const TRIAL: Duration = Duration::from_millis(10);
/// Longer than other background work takes, such as a scrape's.
const TRIAL_LIMIT: Duration = Duration::from_millis(250);

pub struct SpareTime {
    /// The latest thread. While one that starved is still there, no other is started.
    thread: Option<JoinHandle<()>>,
    /// A thread is given the work only if it gets [`TRIAL`] of CPU time within this.
    trial_limit: Duration,
}

impl Default for SpareTime {
    fn default() -> Self {
        Self { thread: None, trial_limit: TRIAL_LIMIT }
    }
}

impl SpareTime {
    /// Does the work on a thread that any other interrupts at once or, if the cores are busy, on this one.
    ///
    /// Such a thread cannot get its priority back. If the cores become busy midway, the work is done again here, and so
    /// may run twice at once.
    pub fn run<T: Send + 'static>(&mut self, work: impl Fn() -> T + Clone + Send + 'static) -> T {
        self.attempt(work.clone()).unwrap_or_else(work)
    }

    fn attempt<T: Send + 'static>(&mut self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        if self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return None;
        }
        // With no room in the first channel, a thread that comes too late finds out.
        let ((introduce, introduction), (finish, result)) = (mpsc::sync_channel(0), mpsc::channel());
        let spare = move || {
            let Some(statistics) = own_statistics() else { return };
            stand_back();
            while clock_gettime(ClockId::ThreadCPUTime).try_into().is_ok_and(|used: Duration| used < TRIAL) {}
            if introduce.send(statistics).is_ok() {
                let _ = finish.send(work());
            }
        };
        self.thread = Some(thread::Builder::new().name("spare-time".into()).spawn(spare).ok()?);
        let (statistics, mut used) = (introduction.recv_timeout(self.trial_limit).ok()?, TRIAL);
        loop {
            match result.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Timeout) => {}
                ended => {
                    self.thread = None;
                    return ended.ok();
                }
            }
            let before = std::mem::replace(&mut used, cpu_time(&statistics).unwrap_or_default());
            if used < before + PATIENCE.mul_f64(LEAST_SHARE) {
                return result.try_recv().ok();
            }
        }
    }
}

/// The file in which Linux shows this thread's CPU time to the others.
fn own_statistics() -> Option<PathBuf> {
    fs::canonicalize("/proc/thread-self/schedstat").ok()
}

fn cpu_time(statistics: &Path) -> Option<Duration> {
    fs::read_to_string(statistics).ok()?.split(' ').next()?.parse().ok().map(Duration::from_nanos)
}

/// Failing costs only the calls' precedence.
fn stand_back() {
    #[cfg(target_os = "linux")]
    {
        use thread_priority::{NormalThreadSchedulePolicy::Idle, ThreadPriority, ThreadSchedulePolicy::Normal};
        let this = thread_priority::thread_native_id();
        let _ = thread_priority::set_thread_priority_and_policy(this, ThreadPriority::Min, Normal(Idle));
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    /// The number of this thread's scheduling policy, from the 41st field of its `stat`.
    fn policy() -> String {
        fs::read_to_string("/proc/thread-self/stat").unwrap().split(' ').nth(40).unwrap().to_owned()
    }

    #[test]
    fn work_is_done_once_when_the_thread_fails_its_trial() {
        let (mut spare, (report, reports)) = (SpareTime { thread: None, trial_limit: Duration::ZERO }, mpsc::channel());
        spare.run(move || report.send(()).unwrap());
        assert_eq!(reports.iter().count(), 1);
    }

    #[test]
    fn work_runs_under_the_idle_policy_and_is_taken_over_when_it_gets_nowhere() {
        const IDLE: &str = "5";
        let mut spare = SpareTime { thread: None, trial_limit: Duration::from_mins(5) };
        let (gate, (report, reports)) = (Arc::new(Barrier::new(2)), mpsc::channel());
        let (caller, stuck) = (thread::current().id(), gate.clone());
        let work = move || {
            if thread::current().id() != caller {
                report.send(policy()).unwrap();
                stuck.wait();
            }
            policy()
        };
        assert_eq!(spare.run(work.clone()), policy());
        assert_eq!(reports.recv().unwrap(), IDLE);

        assert_eq!(spare.run(work), policy());
        gate.wait();
        assert!(reports.recv().is_err(), "a second thread was started beside the stuck one");
    }
}
