//! The state of each shell session, and one shell started ahead of its command.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use rustix::process::{Pid, WaitStatus};
use sandbox_guest::state::State;
use sandbox_guest::wire::{self, Failure, FailureKind, Run};

use super::shell::Shell;
use super::wait::{after_ms, is_past};

/// How long the spare outlives the last client: enough for a script that calls in a loop, and
/// then an idle sandbox is the guest alone.
const SPARE_LINGER_MS: u64 = 500;

#[derive(Default)]
pub struct Sessions {
    states: BTreeMap<String, Rc<State>>,
    spare: Option<Spare>,
    wanted: Option<Recipe>,
}

/// Says what shell a command needs.
pub struct Recipe {
    pub shells: Vec<wire::Shell>,
    pub load: Vec<String>,
}

struct Spare {
    shells: Vec<wire::Shell>,
    shell: Shell,
    expires: Option<Instant>,
}

impl Sessions {
    /// A shell in the state that `run` names: the spare where it fits, else a new one.
    pub fn shell_for(&mut self, run: &Run) -> Result<Shell, Failure> {
        let state = self.load(&run.state.load)?;
        if let Some(spare) = &mut self.spare {
            spare.shell.tree.read_news();
        }
        let fits = |spare: &mut Spare| {
            let same_state =
                spare.shell.files.loaded.as_ref().map(Rc::as_ptr) == state.as_ref().map(Rc::as_ptr);
            same_state
                && run.terminal.is_none()
                && spare.shells == run.shells
                && spare.shell.tree.end.is_none()
        };
        if let Some(spare) = self.spare.take_if(fits) {
            return Ok(spare.shell);
        }
        self.drop_spare();
        Shell::start(&run.shells, state, run.terminal)
    }

    /// Applies to session `name` what a shell changed between `loaded` and `dumped`.
    pub fn commit(&mut self, name: &str, loaded: Option<Rc<State>>, dumped: &State, ignore: &[String]) {
        let loaded = loaded.unwrap_or_default();
        let changes = loaded.changes(dumped, ignore);
        let session = self.states.entry(name.to_owned()).or_insert_with(|| Rc::clone(&loaded));
        if !changes.is_empty() {
            Rc::make_mut(session).apply(&changes);
        }
    }

    /// Asks for a spare, which [`Sessions::advance`] starts after the reply has gone out.
    pub fn want_spare(&mut self, recipe: Recipe) {
        self.wanted = Some(recipe);
    }

    pub fn advance(&mut self, has_clients: bool) {
        if let Some(recipe) = self.wanted.take() {
            self.drop_spare();
            let shell = self.load(&recipe.load).and_then(|state| Shell::start(&recipe.shells, state, None));
            self.spare = shell.ok().map(|shell| Spare { shells: recipe.shells, shell, expires: None });
        }
        if let Some(spare) = &mut self.spare {
            spare.expires =
                (!has_clients).then(|| spare.expires.unwrap_or_else(|| after_ms(SPARE_LINGER_MS)));
        }
        if is_past(self.deadline()) {
            self.drop_spare();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.spare.as_ref()?.expires
    }

    /// It is killed, not left to read an empty script: its descriptor numbers are about to be reused.
    pub fn drop_spare(&mut self) {
        self.wanted = None;
        if let Some(mut spare) = self.spare.take() {
            spare.shell.tree.kill_unused();
        }
    }

    pub fn spare_pid(&mut self) -> Option<Pid> {
        let tree = &mut self.spare.as_mut()?.shell.tree;
        tree.wait_until_started();
        tree.shell
    }

    pub fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        if let Some(spare) = &mut self.spare {
            spare.shell.tree.reaped(pid, status);
            // `kill -9 -1` may have taken its keeper, and the shell is then about to follow.
            if !spare.shell.tree.has_keeper() {
                self.drop_spare();
            }
        }
    }

    pub fn export(&self) -> Vec<u8> {
        let states: BTreeMap<&String, &State> =
            self.states.iter().map(|(name, state)| (name, &**state)).collect();
        rmp_serde::to_vec_named(&states).unwrap_or_default()
    }

    pub fn import(&mut self, exported: &[u8]) -> Result<(), Failure> {
        let states: BTreeMap<String, State> = wire::decode(exported)
            .map_err(|_| Failure::new(FailureKind::Other, "the saved shell state is damaged"))?;
        self.states.extend(states.into_iter().map(|(name, state)| (name, Rc::new(state))));
        Ok(())
    }

    fn load(&self, names: &[String]) -> Result<Option<Rc<State>>, Failure> {
        match names.iter().find_map(|name| self.states.get(name)) {
            None if !names.is_empty() => Err(Failure::new(FailureKind::NoSession, "no such session")),
            found => Ok(found.cloned()),
        }
    }
}
