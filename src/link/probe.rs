//! Node 0 dials the coordinator's address too, in case another node there says that it is node 0.

use std::rc::Rc;
use std::time::Instant;

use super::client::{Client, News};
use super::config::Config;
use super::events::{Event, PROBE};
use crate::base::error::Error;
use crate::base::node::Node;

pub struct DuplicateProbe {
    node: Node,
    pub client: Client,
}

impl DuplicateProbe {
    pub fn new(now: Instant, config: Rc<Config>) -> Self {
        Self { node: config.node.clone(), client: Client::new(now, config, PROBE) }
    }

    /// Returns the conflict, if the other node 0 has found one.
    pub fn handle(&mut self, now: Instant, event: Event) -> Option<Error> {
        self.client.handle(now, event);
        while let Some(news) = self.client.poll_news(now) {
            match news {
                News::Challenged(nonce) => self.client.greet(now, nonce, self.node.clone(), None),
                News::Down(_) => {}
                News::Conflict(error) => {
                    self.client.close();
                    return Some(error);
                }
                _ => self.client.close(),
            }
        }
        None
    }
}
