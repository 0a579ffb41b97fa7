//! Turns the latest files or resources, the overlay and the lists of networks into the rules in force.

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
    limit::Limit,
    rules::{
        Builder, Current, Problems, Rules,
        files::{self, File, ListFiles},
    },
    store::HOLDER_COMMANDS,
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
    lists: ListFiles,
}

impl Inputs {
    /// Leaves `lists` with those that the rules name, and reads any that it lacked.
    fn build(&mut self, merge_domains: bool) -> Result<Rules, Problems> {
        let overlay = self.overlay.as_deref();
        match self.rules.as_deref() {
            Some(Input::Files(path, found)) => files::build(&[(path, found)], overlay, merge_domains, &mut self.lists),
            Some(Input::Resources(resources)) => {
                let mut builder = Builder::new(merge_domains);
                overlay.into_iter().for_each(|file| file.add_as_overlay(&mut builder));
                resources.add_to(&mut builder);
                builder.finish()
            }
            None => files::build(&[], overlay, merge_domains, &mut self.lists),
        }
    }

    /// Each way to take some of these inputs and leave the others as in `old`, with new rules first.
    fn mixtures(&self, old: &Self) -> Vec<Self> {
        let mut mixtures = vec![old.clone(), self.clone()];
        for kept in 1..7 {
            let from = |bit: u8| if kept & bit == 0 { self } else { old };
            let mixture =
                Self { rules: from(4).rules.clone(), overlay: from(2).overlay.clone(), lists: from(1).lists.clone() };
            if !mixtures.contains(&mixture) {
                mixtures.push(mixture);
            }
        }
        mixtures.split_off(2)
    }
}

pub struct Loader {
    merge_domains: bool,
    current: Arc<Current>,
    status: watch::Sender<Status>,
    rules_watch: Option<Watch>,
    overlay_watch: Option<Watch>,
    lists_watch: Option<Watch>,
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
            rules_watch: path.map(|path| Watch::new([path])),
            overlay_watch: overlay.map(|path| Watch::new([path])),
            lists_watch: None,
            latest: Inputs::default(),
            in_force: Inputs::default(),
            retired: Vec::new(),
        };
        let mut inputs =
            Inputs { rules: path.map(read_rules), overlay: overlay.map(read_overlay), ..Inputs::default() };
        loader.enforce(&mut inputs)?;
        loader.follow(inputs);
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
        if self.latest.lists.values().any(|list| list.has_recovered()) {
            self.lists_watch.iter_mut().for_each(Watch::retry);
        }
        let rules = self.rules_watch.as_mut().and_then(|watch| watch.look(|paths| read_rules(&paths[0])));
        let overlay = self.overlay_watch.as_mut().and_then(|watch| watch.look(|paths| read_overlay(&paths[0])));
        let lists = self.lists_watch.as_mut().and_then(|watch| watch.look(read_lists));
        if rules.is_none() && overlay.is_none() && lists.is_none() {
            return;
        }
        let old = self.latest.clone();
        self.reload(Inputs {
            rules: rules.or(old.rules),
            overlay: overlay.or(old.overlay),
            lists: lists.unwrap_or(old.lists),
        });
    }

    fn reload(&mut self, inputs: Inputs) {
        if inputs == self.latest {
            return;
        }
        let mut tried = inputs.clone();
        let Err(problems) = self.enforce(&mut tried) else { return self.follow(tried) };
        // A mistake in the rules, the overlay or a list does not hold back a good change to the others.
        let _ = inputs.mixtures(&self.in_force).iter_mut().any(|mixture| self.enforce(mixture).is_ok());
        tried.lists.extend(inputs.lists.into_iter().filter(|(path, _)| self.in_force.lists.contains_key(path)));
        self.follow(tried);
        for problem in problems.errors().take(MAX_LOGGED) {
            tracing::error!("{problem}");
        }
        tracing::error!(mistakes = problems.errors().count(), "a change was refused; the rules in force stay");
        self.record(false, problems);
    }

    /// Builds rules from the inputs and, if they have no mistake, puts them in force.
    fn enforce(&mut self, inputs: &mut Inputs) -> Result<(), Problems> {
        let rules = inputs.build(self.merge_domains)?;
        self.in_force = inputs.clone();
        if self.in_force.rules.is_some() {
            let rules = Arc::new(rules);
            self.retired.extend(self.current.swap(Some(rules.clone())));
            self.announce(&rules);
        }
        Ok(())
    }

    /// Takes these as the latest inputs, and watches their lists.
    fn follow(&mut self, inputs: Inputs) {
        if !inputs.lists.keys().eq(self.latest.lists.keys()) {
            self.lists_watch = (!inputs.lists.is_empty()).then(|| Watch::new(inputs.lists.keys()));
        }
        self.latest = inputs;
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
        if loaded.all().iter().flat_map(|rule| &rule.limits).any(Limit::holds) {
            let commands = HOLDER_COMMANDS.map(|command| format!("+{command}")).join(" ");
            tracing::info!(target: telemetry::START, "if Redis has an ACL, in_flight and reserve also need {commands}");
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

fn read_lists(paths: &[PathBuf]) -> ListFiles {
    paths.iter().map(|path| (path.clone(), Arc::new(File::read_regular(path)))).collect()
}
