//! Which project a subcommand means, and its copy.

use sandbox_core::{Backend, Error, ErrorKind, Result, Spec};
use sandbox_project::{Project, ProjectCopy, Unapplied};

use super::{Context, Target};

impl Context {
    pub fn has_project(&self) -> bool {
        self.global.project.is_some()
            || self.loader(None).load().is_ok_and(|config| config.project().is_some())
    }

    /// As if `--project .` had been given, unless another was.
    pub fn target_here(&self, image: Option<&str>) -> Result<Target> {
        if self.global.project.is_some() {
            return self.target(image);
        }
        self.console.suggestions().set_project(".");
        self.target_of(self.load(&self.loader(image).project("."))?)
    }

    /// The target of a subcommand that needs a project. One that is not named is the named task's, or
    /// else the current directory's.
    fn project_target(&self) -> Result<Target> {
        let mut target = self.target(None)?;
        if target.project.is_none() && self.named_task()?.is_some() {
            target.project = Project::of_task(target.backend.as_ref(), &target.spec)?;
        }
        if target.project.is_some() { Ok(target) } else { self.target_here(None) }
    }

    /// The current directory's project if that has a copy, unless a project or a task is named, or
    /// `history` is on.
    pub fn history_target(&self) -> Result<Target> {
        let target = self.target(None)?;
        if target.project.is_some() || self.named_task()?.is_some() {
            return Ok(target);
        }
        Ok(self
            .target_here(None)
            .ok()
            .filter(|here| !target.config.keeps_history() && has_copy(here.backend.as_ref(), &here.spec))
            .unwrap_or(target))
    }

    /// For a `verb` that found no sandbox: `run` makes the current directory's, which is not the default task's.
    pub async fn mention_project_here(&self, target: &Target, verb: &str) {
        let (None, Ok(None)) = (&target.project, self.named_task()) else { return };
        let Ok(project) = Project::find(".") else { return };
        let (backend, spec) = (target.backend.as_ref(), target.config.spec(project.task()));
        if has_copy(backend, &spec) && matches!(backend.status(&spec).await, Ok(Some(_))) {
            self.console.suggestions().set_project(".");
            let command = self.console.suggestions().command(verb);
            self.console.remark(&format!("this directory's project has one: use {command}"));
        }
    }

    /// The copy of the target's project, which is made if there is none.
    pub async fn open_copy(&self, target: &Target) -> Result<ProjectCopy> {
        let Target { backend, spec, notices, .. } = target;
        let project = self.project_of(target)?;
        self.open_tracked(target, Box::pin(project.open(backend.as_ref(), spec.clone(), notices.clone())))
            .await
    }

    /// The copy that an earlier command made. Its sandbox is started if need be.
    pub async fn existing_copy(&self) -> Result<ProjectCopy> {
        let target = self.project_target()?;
        let Target { backend, spec, notices, .. } = &target;
        let project = self.project_of(&target)?;
        self.open_tracked(&target, Box::pin(project.reopen(backend.as_ref(), spec.clone(), notices.clone())))
            .await
    }

    fn project_of(&self, target: &Target) -> Result<Project> {
        let missing = || Error::new(ErrorKind::Config, "no project is set").with_hint("pass --project");
        Ok(target.project.clone().ok_or_else(missing)?.client(self.client.get()))
    }
}

fn has_copy(backend: &dyn Backend, spec: &Spec) -> bool {
    matches!(Project::of_task(backend, spec), Ok(Some(_)))
}

impl Target {
    /// Keeps a project's unapplied changes from going with a sandbox that is about to be stopped or removed.
    pub async fn save_project(&self, is_forced: bool) -> Result<()> {
        let saved =
            sandbox_project::save_before_removal(self.backend.as_ref(), &self.spec, &self.notices).await;
        refuse_unless_saved(saved, is_forced)
    }

    /// The same before a roll-back, which replaces the persistent directories too.
    pub async fn save_before_roll_back(&self, is_forced: bool) -> Result<()> {
        let saved = sandbox_project::save_changes(self.backend.as_ref(), &self.spec, &self.notices).await;
        refuse_unless_saved(saved, is_forced)
    }

    /// Removes the sandbox, and loses a project's changes only if forced. False if there was none.
    pub async fn remove(&self, purge: bool, is_forced: bool) -> Result<bool> {
        let Self { backend, spec, notices, .. } = self;
        let removed = if purge {
            let unapplied = if is_forced { Unapplied::Discard } else { Unapplied::Refuse };
            sandbox_project::purge(backend.as_ref(), spec, unapplied, notices).await?
        } else {
            self.save_project(is_forced).await?;
            backend.remove(spec, false, notices).await?
        };
        self.sweep_snapshots().await;
        Ok(removed)
    }
}

fn refuse_unless_saved(saved: Result<()>, is_forced: bool) -> Result<()> {
    match saved {
        Err(error) if !is_forced => {
            let message = format!(
                "the project's latest changes cannot be saved, and would be lost: {}",
                error.message()
            );
            Err(error.with_message(message).with_hint("fix that, or pass --force to go on without them"))
        }
        _ => Ok(()),
    }
}
