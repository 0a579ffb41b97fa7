//! Sleeps to the microsecond. Tokio's timers step by a millisecond, which would send calls in bunches and late.

#[cfg(target_os = "linux")]
pub use self::timerfd::Timer;
#[cfg(not(target_os = "linux"))]
pub use self::yielding::Timer;

#[cfg(target_os = "linux")]
mod timerfd {
    use std::{io, time::Instant};

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
    };
    use tokio::net::unix::pipe::Receiver;

    pub struct Timer {
        /// Not a pipe, but this is Tokio's one safe way to wait for a descriptor to become readable.
        fd: Receiver,
        set_for: Option<Instant>,
    }

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
            Ok(Self { fd: Receiver::from_owned_fd_unchecked(fd)?, set_for: None })
        }

        /// May return early. Being cancelled and called again for the same time costs no system call.
        pub async fn sleep_until(&mut self, time: Instant) -> io::Result<()> {
            if self.set_for != Some(time) {
                let Some(wait) = time.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero()) else {
                    return Ok(());
                };
                let it_value = wait.try_into().map_err(io::Error::other)?;
                let once = Itimerspec { it_interval: Timespec::default(), it_value };
                timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &once)?;
                self.set_for = Some(time);
            }
            self.fd.readable().await?;
            // Setting the timer again resets it, so it need not be read: only Tokio must forget that it was readable.
            let _ = self.fd.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            self.set_for = None;
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod yielding {
    use std::{
        io,
        time::{Duration, Instant},
    };

    pub struct Timer;

    impl Timer {
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        /// May return early. The caller's loop spins through the last steps of Tokio's timer.
        pub async fn sleep_until(&mut self, time: Instant) -> io::Result<()> {
            match time.saturating_duration_since(Instant::now()).checked_sub(Duration::from_millis(2)) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => tokio::task::yield_now().await,
            }
            Ok(())
        }
    }
}
