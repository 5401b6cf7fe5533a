//! The port on which the gateway's requests for the preview arrive, and their way to the app on loopback.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use axum::body::Body;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::{
    protocol::APP_KEY_HEADER,
    runner::{
        Runner,
        relay::{self, plain},
    },
};

pub struct Proxy {
    runner: Arc<Runner>,
    client: relay::Client,
    /// Where the app answers, while it is ready.
    target: Mutex<Option<SocketAddr>>,
}

impl Proxy {
    pub async fn start(runner: Arc<Runner>) -> anyhow::Result<Arc<Self>> {
        let port = runner.places.app_port;
        // The first takes both families, where the node has IPv6 at all.
        let addresses = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
        let listener =
            TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))?;
        let proxy = Arc::new(Self { runner, client: relay::client(), target: Mutex::default() });
        let serving = proxy.clone();
        tokio::spawn(relay::serve(listener, move |request| serving.clone().handle(request)));
        Ok(proxy)
    }

    pub fn point_at(&self, target: Option<SocketAddr>) {
        *self.target.lock() = target;
    }

    /// Asks for `path` on each loopback address, and returns the first answer.
    pub async fn probe(&self, port: u16, path: &str) -> Option<(SocketAddr, StatusCode)> {
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let address = SocketAddr::new(ip, port);
            let request = Request::get(path).header(header::ACCEPT, "*/*").body(Body::empty()).ok()?;
            if let Ok(response) = self.send(address, request).await {
                return Some((address, response.status()));
            }
        }
        None
    }

    async fn send(&self, address: SocketAddr, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        // Development servers refuse host names that they do not know.
        request.headers_mut().insert(header::HOST, format!("localhost:{}", address.port()).parse()?);
        relay::aim(&mut request, &address.to_string())?;
        Ok(self.client.request(request).await?)
    }

    async fn handle(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let given = request.headers_mut().remove(APP_KEY_HEADER);
        let allowed = given.is_some_and(|given| {
            self.runner
                .assignment
                .borrow()
                .app
                .as_ref()
                .is_some_and(|order| relay::is_key(given.as_bytes(), &order.key))
        });
        if !allowed {
            return plain(StatusCode::FORBIDDEN, "This port serves only the gateway.");
        }
        let Some(address) = *self.target.lock() else {
            return plain(StatusCode::SERVICE_UNAVAILABLE, "The app is not ready.");
        };
        let response = relay::pass(request, |request| self.send(address, request)).await;
        response.unwrap_or_else(|error| plain(StatusCode::BAD_GATEWAY, format!("The app did not answer: {error:#}")))
    }
}
