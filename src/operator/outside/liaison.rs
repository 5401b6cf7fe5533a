//! One ticket's background task: chores that go on side by side, so that a slow or failing one holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    Errand, Outside, View,
    visit::{Memory, Visit},
};
use crate::{
    api::{Problem, RepositoryCommit},
    workflow::Observed,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// In the order in which their troubles are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
enum Chore {
    Read,
    Merge,
    Pulls,
    Outbox,
    Status,
    Bodies,
}

/// When a chore that went well wants its next turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Poll,
    /// The code host is about to make up its mind.
    Soon,
}

/// The parts of an errand whose change cannot wait for the next poll.
#[derive(Clone, PartialEq)]
struct Gist {
    epoch: u32,
    branch: Option<String>,
    project: (Option<String>, Option<i64>),
    ready: bool,
    merge: Option<RepositoryCommit>,
    pull_requests_due: bool,
    outbox: Vec<String>,
    finished: bool,
}

impl Gist {
    fn of(errand: &Errand) -> Self {
        let status = errand.status();
        Self {
            epoch: status.progress.epoch,
            branch: status.branch.clone(),
            project: (errand.project.uid(), errand.project.metadata.generation),
            ready: errand.ready,
            merge: errand.merge.clone(),
            pull_requests_due: status.progress.pull_requests_due,
            outbox: status.progress.outbox.iter().map(|post| post.id.clone()).collect(),
            finished: status.phase.is_finished(),
        }
    }
}

#[derive(Default)]
struct Learned {
    observed: Option<Arc<Observed>>,
    /// How each chore's last turn went, and for which errand.
    turns: BTreeMap<Chore, (Gist, Option<Problem>)>,
    /// The view of which the controller was last told.
    told: View,
}

/// What a ticket's chores share.
pub struct Desk {
    pub outside: Arc<Outside>,
    pub memory: Mutex<Memory>,
    errand: watch::Sender<Errand>,
    learned: Mutex<Learned>,
    outdated: Notify,
    changed: Arc<Notify>,
}

impl Desk {
    /// Asks for a reading that starts after now.
    pub fn read_again(&self) {
        self.outdated.notify_one();
    }

    fn view(&self, learned: &Learned) -> View {
        let gist = Gist::of(&self.errand.borrow());
        let is_done = |chore| learned.turns.get(chore).is_some_and(|(of, trouble)| *of == gist && trouble.is_none());
        View {
            observed: learned.observed.clone(),
            trouble: learned.turns.values().find_map(|(_, trouble)| trouble.clone()),
            settled: gist.finished && [Chore::Outbox, Chore::Status].iter().all(is_done),
        }
    }

    fn learn(&self, change: impl FnOnce(&mut Learned)) {
        let mut learned = self.learned.lock();
        change(&mut learned);
        let view = self.view(&learned);
        if view != learned.told {
            learned.told = view;
            self.changed.notify_one();
        }
    }

    async fn turn(&self, chore: Chore, visit: &Visit<'_>, polling: bool) -> Result<(Next, Option<Observed>), Problem> {
        let finished = visit.status.phase.is_finished();
        match chore {
            Chore::Outbox => visit.deliver().await?,
            Chore::Status => visit.show_status(polling).await?,
            Chore::Read if finished => return Ok((Next::Poll, self.last_reading_with(visit.delivered()))),
            _ if finished => {}
            Chore::Read => return visit.read().await.map(|(observed, next)| (next, Some(observed))),
            Chore::Merge => return Ok((visit.merge().await?, None)),
            Chore::Pulls => visit.open_pulls().await?,
            Chore::Bodies => visit.refresh_bodies().await?,
        }
        Ok((Next::Poll, None))
    }

    fn last_reading_with(&self, delivered: BTreeSet<String>) -> Option<Observed> {
        self.learned.lock().observed.as_deref().map(|last| Observed { delivered, ..last.clone() })
    }

    async fn keep_up(&self, chore: Chore) {
        let mut errands = self.errand.subscribe();
        let poll = self.outside.settings.poll_interval();
        let (mut retry, mut polling) = (FIRST_RETRY, false);
        let mut next_poll = tokio::time::Instant::now() + poll;
        loop {
            let errand = errands.borrow_and_update().clone();
            let gist = Gist::of(&errand);
            let (next, observed, trouble) = match self.turn(chore, &Visit::new(self, &errand), polling).await {
                Ok((next, observed)) => (Some(next), observed, None),
                Err(trouble) => (None, None, Some(trouble)),
            };
            self.learn(|learned| {
                learned.observed = observed.map(Arc::new).or(learned.observed.take());
                let before = learned.turns.insert(chore, (gist.clone(), trouble.clone()));
                if let Some(trouble) = trouble.filter(|now| before.and_then(|(_, old)| old).as_ref() != Some(now)) {
                    tracing::warn!(ticket = errand.ticket.name_any(), ?chore, "{trouble}");
                }
            });

            // What is written follows every errand. That costs no call unless there is something new to write.
            let follows_all = next.is_some() && !matches!(chore, Chore::Read | Chore::Merge);
            let now = tokio::time::Instant::now();
            if polling || !follows_all {
                next_poll = now + poll;
            }
            let wake = match next {
                Some(Next::Poll) => next_poll,
                Some(Next::Soon) => next_poll.min(now + Duration::from_secs(1)),
                None => now + retry,
            };
            retry = if next.is_some() { FIRST_RETRY } else { (retry * 2).min(LONGEST_RETRY.max(poll)) };
            let news = async {
                while errands.changed().await.is_ok() && !follows_all && Gist::of(&errands.borrow()) == gist {}
            };
            polling = tokio::select! {
                () = news => false,
                () = self.outdated.notified(), if chore == Chore::Read => false,
                () = tokio::time::sleep_until(wake), if !(gist.finished && next.is_some()) => true,
            };
        }
    }
}

/// One ticket's background task. Dropping it ends the task.
pub struct Liaison {
    desk: Arc<Desk>,
    _task: JoinSet<()>,
}

impl Liaison {
    /// `changed` is notified whenever the view changes.
    pub fn start(outside: Arc<Outside>, errand: Errand, changed: Arc<Notify>) -> Self {
        let desk = Arc::new(Desk {
            outside,
            memory: Mutex::default(),
            errand: watch::Sender::new(errand),
            learned: Mutex::default(),
            outdated: Notify::new(),
            changed,
        });
        let (mut task, own) = (JoinSet::new(), desk.clone());
        task.spawn(async move {
            let chores = <Chore as strum::VariantArray>::VARIANTS;
            join_all(chores.iter().map(|chore| own.keep_up(*chore))).await;
        });
        Self { desk, _task: task }
    }

    /// Replaces the errand. It returns at once.
    pub fn send(&self, errand: Errand) {
        let mut learned = self.desk.learned.lock();
        self.desk.errand.send_replace(errand);
        // A new errand can unsettle the ticket, and its settling again must then count as a change.
        learned.told.settled &= self.desk.view(&learned).settled;
    }

    pub fn view(&self) -> View {
        self.desk.view(&self.desk.learned.lock())
    }
}
