//! The `app` container: keeps the preview running at the ticket's commits.

mod port;
mod proxy;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use http::Method;
use tokio::{sync::watch, time::timeout};

use self::proxy::Proxy;
use super::{Ahead, Runner, live::readable, log::Tail, process, repository, site::Site, work_ahead};
use crate::{
    api::{PreviewState, text::cut},
    protocol::{AppOrder, AppState, Assignment},
};

const LONGEST_SETUP: Duration = Duration::from_mins(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

struct App<'a> {
    runner: &'a Runner,
    proxy: Arc<Proxy>,
    state: watch::Sender<Option<AppState>>,
}

pub async fn keep(runner: &Arc<Runner>) -> anyhow::Result<()> {
    let (state, states) = watch::channel(None);
    let app = App { runner, proxy: Proxy::start(runner.clone()).await?, state };
    tokio::spawn(publish(runner.clone(), states));
    let mut ahead = work_ahead(runner, &runner.assignment.borrow());
    loop {
        tokio::select! {
            biased;
            () = runner.until(|now| now.app.is_some()) => {}
            () = async { (&mut ahead).await; std::future::pending().await } => {}
        }
        let assignment = runner.assignment.borrow().clone();
        let Some(order) = &assignment.app else { continue };
        tokio::select! {
            () = runner.until(|now| identity(now) != identity(&assignment)) => {}
            never = app.supervise(order, std::mem::replace(&mut ahead, Ahead::Done(()))) => match never {},
        }
        app.state.send_replace(None);
        app.stop().await;
    }
}

/// What the app must be started again for.
fn identity(assignment: &Assignment) -> Option<(&str, &str, &str, u16)> {
    let order = assignment.app.as_ref()?;
    Some((&order.revision, &order.command, &order.health_path, assignment.workspace.port))
}

/// Tells the gateway of each new state, and of the current one after each reconnection.
async fn publish(runner: Arc<Runner>, mut states: watch::Receiver<Option<AppState>>) {
    loop {
        let body = states.borrow_and_update().as_ref().and_then(|state| serde_json::to_vec(state).ok());
        if let Some(body) = body
            && let Err(refusal) = runner.gateway.call(Method::PUT, "preview", body.into()).await
        {
            runner.log.notice(format!("The app's state was not taken: {refusal}"));
        }
        tokio::select! {
            Ok(()) = states.changed() => {}
            () = runner.gateway.connected.notified() => {}
        }
    }
}

impl App<'_> {
    fn tell(&self, order: &AppOrder, state: PreviewState, message: Option<&str>) {
        self.runner.log.notice(format!("{state}: {}", message.unwrap_or(&order.command)));
        let message = message.map(|message| self.runner.secrets.scrub(message));
        self.state.send_replace(Some(AppState { revision: order.revision.clone(), state, message }));
    }

    async fn stop(&self) {
        self.proxy.point_at(None);
        process::kill_descendants().await;
    }

    async fn supervise(&self, order: &AppOrder, ahead: Ahead<'_>) -> Infallible {
        self.tell(order, PreviewState::Starting, None);
        if timeout(LONGEST_SETUP, ahead).await.is_err() {
            self.stop().await;
        }
        let mut pause = FIRST_PAUSE;
        loop {
            let began = tokio::time::Instant::now();
            let Err(cause) = Box::pin(self.run(order)).await;
            self.stop().await;
            self.tell(order, PreviewState::Failed, Some(&cause));
            let was_healthy = began.elapsed() > LONGEST_PAUSE + Duration::from_secs(order.start_timeout_seconds);
            pause = if was_healthy { FIRST_PAUSE } else { pause };
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Runs the app once, and returns why it is no longer running.
    async fn run(&self, order: &AppOrder) -> Result<Infallible, String> {
        let assignment = self.runner.assignment.borrow().clone();
        let limit = Duration::from_secs(assignment.app.as_ref().unwrap_or(order).start_timeout_seconds);
        let site = Site::new(self.runner, assignment.workspace).map_err(|fault| fault.message)?;
        timeout(LONGEST_SETUP, repository::check_out(&site, &[]))
            .await
            .map_err(|_| format!("the checkout and `setup` took more than {}", readable(LONGEST_SETUP)))?
            .map_err(|fault| fault.message)?;

        let command = site.shell(&order.command, &site.start()).map_err(|fault| fault.message)?;
        let output = Tail::new(&self.runner.log);
        let watch = async {
            let mut obstacle = "it did not answer".into();
            let Ok(address) = timeout(limit, self.ready(site.workspace.port, order, &mut obstacle)).await else {
                return format!("was not ready after {}: {obstacle}", readable(limit));
            };
            self.proxy.point_at(Some(address));
            self.tell(order, PreviewState::Ready, None);
            std::future::pending().await
        };
        let cause = tokio::select! {
            exit = site.run(command, &output) => exit.map_err(|fault| fault.message)?.to_string(),
            cause = watch => cause,
        };
        let command = cut(order.command.trim(), 120);
        Err(format!("`{command}` {cause}. Mend the app, or the Project's `preview`.{}", output.ending()))
    }

    /// Returns the app's address once it answers there. Until then, `obstacle` says why not.
    async fn ready(&self, port: u16, order: &AppOrder, obstacle: &mut String) -> SocketAddr {
        let mut pause = PROBE_INTERVAL / 5;
        loop {
            tokio::time::sleep(pause).await;
            pause = PROBE_INTERVAL.min(pause * 2);
            *obstacle = match port::holder(port) {
                port::Holder::Nobody => format!("nothing listens on port {port}"),
                port::Holder::Other => format!("another container holds port {port}"),
                port::Holder::Us => {
                    *obstacle = format!("{} gave no answer", order.health_path);
                    match self.proxy.probe(port, &order.health_path).await {
                        Some((address, status)) if !status.is_server_error() => return address,
                        Some((_, status)) => {
                            pause = PROBE_INTERVAL * 5;
                            format!("{} answered {status}", order.health_path)
                        }
                        None => format!("port {port} does not answer HTTP on loopback"),
                    }
                }
            };
        }
    }
}
