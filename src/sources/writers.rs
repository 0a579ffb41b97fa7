//! Knows whether a program has written to a file and not yet closed it. Half of a rule file is often a valid one, so a
//! pause in the writing must not be taken for its end. Only Linux tells; elsewhere no writer is ever seen.

#[cfg(target_os = "linux")]
pub use linux::Writers;

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Writers {}

#[cfg(not(target_os = "linux"))]
impl Writers {
    pub fn follow<'a>(&mut self, _: impl Iterator<Item = &'a std::path::PathBuf>) {}

    pub fn are_busy(&mut self) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        collections::HashMap,
        mem::{self, MaybeUninit},
        os::fd::OwnedFd,
        path::PathBuf,
        time::{Duration, Instant},
    };

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    /// A writer that has been silent this long is taken to have finished.
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    pub struct Writers {
        /// `None` if the system has no more inotify instances to give.
        inotify: Option<OwnedFd>,
        /// For each watch, the last write since the file was closed.
        writes: HashMap<i32, Option<Instant>>,
    }

    impl Default for Writers {
        fn default() -> Self {
            Self { inotify: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(), writes: HashMap::new() }
        }
    }

    impl Writers {
        /// Follows these files from now on, and no others.
        pub fn follow<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
            let Some(inotify) = &self.inotify else { return };
            let watch = |path| inotify::add_watch(inotify, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok();
            let mut before = mem::take(&mut self.writes);
            for watch in paths.filter_map(watch) {
                self.writes.entry(watch).or_insert_with(|| before.remove(&watch).flatten());
            }
            for watch in before.into_keys() {
                // A deleted file's watch is gone already.
                let _ = inotify::remove_watch(inotify, watch);
            }
        }

        pub fn are_busy(&mut self) -> bool {
            let Some(inotify) = &self.inotify else { return false };
            let mut buffer = [MaybeUninit::uninit(); 4_096];
            let mut events = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = events.next() {
                if let Some(write) = self.writes.get_mut(&event.wd()) {
                    *write = event.events().contains(ReadFlags::MODIFY).then(Instant::now);
                }
            }
            self.writes.values().flatten().any(|write| write.elapsed() < LONGEST_PAUSE)
        }
    }
}
