//! A panic ends the server. The runtime would swallow it, and the process would live on without the task or thread
//! that died: with calls that hang, or rules that are never reloaded, and health that passes.

use std::panic;

use tokio::sync::mpsc;

tokio::task_local! {
    static CONTAINED: ();
}

/// For a task that serves one client, and that nothing else depends on. Its panic is only logged, so that no caller
/// can end the process.
pub fn contained<F: Future>(task: F) -> impl Future<Output = F::Output> {
    CONTAINED.scope((), task)
}

/// Watches every thread from now on. The future ends at the first panic that is not [`contained`].
pub fn watch() -> impl Future<Output = anyhow::Error> {
    let (report, mut reports) = mpsc::unbounded_channel();
    let default = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if CONTAINED.try_with(|()| ()).is_ok() {
            return tracing::error!("a connection was closed by a bug: {}", panic.to_string().escape_debug());
        }
        let _ = report.send(panic.to_string());
        default(panic);
    }));
    async move { anyhow::anyhow!("a background task died: {}", reports.recv().await.unwrap_or_default()) }
}
