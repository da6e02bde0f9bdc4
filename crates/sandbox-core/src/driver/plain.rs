//! One `spawn` for each command, where no guest can run.

use std::sync::Arc;

use sandbox_guest::wire::{Exit, Run};

use super::{Place, Stop};
use crate::exchange::Ends;
use crate::{Error, ErrorKind};

pub(crate) struct PlainDriver {
    place: Arc<Place>,
}

impl PlainDriver {
    pub(crate) fn new(place: Arc<Place>) -> Self {
        Self { place }
    }

    pub(crate) async fn run(&self, _run: &Run, _ends: &mut Ends) -> Result<Exit, Stop> {
        let backend = self.place.environment.describe().backend;
        Err(Error::new(ErrorKind::Unsupported, format!("no guest fits this {backend} sandbox")).into())
    }

    pub(crate) fn close(&self) {}
}
