//! Turns the latest files or resources, and the overlay, into the rules in force.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::Instant,
};

use jiff::Timestamp;
use tokio::sync::{oneshot, watch};

use super::{
    config::{Config, Origin},
    resources::Resources,
    status::{Load, Status},
    watch::{LOOK_EVERY, Watch},
};
use crate::{
    rules::{
        Builder, Current, Problems, Rules,
        files::{self, File},
    },
    telemetry,
};

/// The most problems of one load that go into the log. The status has them all.
const MAX_LOGGED: usize = 20;

/// A control plane's resources, and where to send whether they were accepted.
pub struct Delivery {
    pub resources: Resources,
    pub reply: oneshot::Sender<Result<(), Arc<Problems>>>,
}

#[derive(PartialEq)]
enum Input {
    Files(PathBuf, Vec<File>),
    Resources(Resources),
}

#[derive(Clone, Default, PartialEq)]
struct Inputs {
    /// `None` until a control plane has sent something.
    rules: Option<Arc<Input>>,
    overlay: Option<Arc<File>>,
}

impl Inputs {
    fn build(&self, merge_domains: bool) -> Result<Rules, Problems> {
        let mut builder = Builder::new(merge_domains);
        self.overlay.iter().for_each(|file| file.add_as_overlay(&mut builder));
        match self.rules.as_deref() {
            Some(Input::Files(path, files)) => files::add_all(path, files, &mut builder),
            Some(Input::Resources(resources)) => resources.add_to(&mut builder),
            None => {}
        }
        builder.finish()
    }
}

pub struct Loader {
    merge_domains: bool,
    current: Arc<Current>,
    status: watch::Sender<Status>,
    rules_watch: Option<Watch>,
    overlay_watch: Option<Watch>,
    latest: Inputs,
    in_force: Inputs,
    /// Replaced rules, held until no call uses them, so that no call has to free them.
    retired: Vec<Arc<Rules>>,
}

impl Loader {
    pub fn start(config: &Config, current: Arc<Current>, status: watch::Sender<Status>) -> Result<Self, Problems> {
        let path = match &config.origin {
            Origin::Files(path) => Some(path.as_path()),
            Origin::Xds(_) => None,
        };
        let overlay = config.overlay.as_deref();
        let mut loader = Self {
            merge_domains: config.merge_domains,
            current,
            status,
            rules_watch: path.map(Watch::new),
            overlay_watch: overlay.map(Watch::new),
            latest: Inputs { rules: path.map(read_rules), overlay: overlay.map(read_overlay) },
            in_force: Inputs::default(),
            retired: Vec::new(),
        };
        loader.install(loader.latest.build(loader.merge_domains)?, loader.latest.clone());
        Ok(loader)
    }

    pub fn run(mut self, deliveries: &mpsc::Receiver<Delivery>) {
        // On Linux this is the thread's own priority: calls get most of a busy core. Failing costs only that.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
        let mut next_look = Instant::now() + LOOK_EVERY;
        loop {
            match deliveries.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                Ok(Delivery { resources, reply }) => drop(reply.send(self.receive(resources))),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    self.look();
                    self.retired.retain(|rules| Arc::strong_count(rules) > 1);
                    next_look = Instant::now() + LOOK_EVERY;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn receive(&mut self, resources: Resources) -> Result<(), Arc<Problems>> {
        self.reload(Inputs { rules: Some(Arc::new(Input::Resources(resources))), ..self.latest.clone() });
        match &self.status.borrow().last_load {
            Some(load) if self.in_force.rules != self.latest.rules => Err(load.problems.clone()),
            _ => Ok(()),
        }
    }

    fn look(&mut self) {
        // A read can fail for a reason that passes without the file changing, such as a lack of file descriptors.
        if matches!(self.latest.rules.as_deref(), Some(Input::Files(_, files)) if files.iter().any(File::has_recovered))
        {
            self.rules_watch.iter_mut().for_each(Watch::retry);
        }
        if self.latest.overlay.as_deref().is_some_and(File::has_recovered) {
            self.overlay_watch.iter_mut().for_each(Watch::retry);
        }
        let rules = self.rules_watch.as_mut().and_then(|watch| watch.look(read_rules));
        let overlay = self.overlay_watch.as_mut().and_then(|watch| watch.look(read_overlay));
        if rules.is_none() && overlay.is_none() {
            return;
        }
        let latest = self.latest.clone();
        self.reload(Inputs { rules: rules.or(latest.rules), overlay: overlay.or(latest.overlay) });
    }

    fn reload(&mut self, inputs: Inputs) {
        if inputs == self.latest {
            return;
        }
        self.latest = inputs.clone();
        let Err(problems) = self.enforce(inputs) else { return };
        // A bad overlay does not hold back good rules, nor bad rules a good overlay.
        let (latest, in_force) = (self.latest.clone(), self.in_force.clone());
        if latest.rules != in_force.rules && latest.overlay != in_force.overlay {
            let rules_alone = self.enforce(Inputs { rules: latest.rules, overlay: in_force.overlay });
            let _ = rules_alone.or_else(|_| self.enforce(Inputs { rules: in_force.rules, overlay: latest.overlay }));
        }
        for problem in problems.errors().take(MAX_LOGGED) {
            tracing::error!("{problem}");
        }
        tracing::error!(mistakes = problems.errors().count(), "a change was refused; the rules in force stay");
        self.record(false, problems);
    }

    /// Builds rules from the inputs and, if they have no mistake, puts them in force.
    fn enforce(&mut self, inputs: Inputs) -> Result<(), Problems> {
        self.install(inputs.build(self.merge_domains)?, inputs);
        Ok(())
    }

    fn install(&mut self, rules: Rules, inputs: Inputs) {
        self.in_force = inputs;
        if self.in_force.rules.is_some() {
            let rules = Arc::new(rules);
            self.retired.extend(self.current.swap(Some(rules.clone())));
            self.announce(&rules);
        }
    }

    fn announce(&self, loaded: &Rules) {
        let (domains, rules) = (loaded.domains().len(), loaded.all().len());
        self.status.send_modify(|status| {
            (status.in_force_since, status.domains, status.rules) = (Some(Timestamp::now()), domains, rules);
        });
        self.record(true, loaded.warnings().clone());
        for warning in loaded.warnings().list.iter().take(MAX_LOGGED) {
            tracing::warn!("{warning}");
        }
        let source = self.status.borrow().source.clone();
        tracing::info!(target: telemetry::START, source, domains, rules, "loaded the rules");
    }

    fn record(&self, succeeded: bool, problems: Problems) {
        telemetry::count_load(succeeded);
        self.status.send_modify(|status| {
            *if succeeded { &mut status.loads_succeeded } else { &mut status.loads_failed } += 1;
            status.last_load = Some(Load { at: Timestamp::now(), succeeded, problems: Arc::new(problems) });
        });
    }
}

fn read_rules(path: &Path) -> Arc<Input> {
    Arc::new(Input::Files(path.to_owned(), files::read_all(path)))
}

fn read_overlay(path: &Path) -> Arc<File> {
    Arc::new(File::read(path))
}
