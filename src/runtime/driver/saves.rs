//! Asking the save probe, and passing its answers on.

use log::warn;

use super::Driver;
use crate::base::error::{Error, Result, describe};
use crate::runtime::saves::{SaveAnswer, SaveProbe, SaveRequest, SaveSettings};
use crate::supervisor::Event;
use crate::training::saves::SaveSample;

pub struct Saves {
    pub probe: SaveProbe,
    /// The probe began only when a worker had failed. It can't tell when the processes wrote what
    /// the kernel has counted, so only a file that it sees open is a save.
    began_late: bool,
    /// How many close looks are still to be answered.
    pub close_looks_owed: usize,
}

impl Saves {
    pub fn start(settings: SaveSettings) -> Result<Self> {
        let probe = SaveProbe::start(settings).map_err(|error| {
            let problem = format!("cannot start a thread to watch for saves: {}", describe(&error));
            Error::new(problem, "raise the limits on processes and open files")
        })?;
        Ok(Self { probe, began_late: false, close_looks_owed: 0 })
    }

    pub fn look_closely(&mut self) {
        self.close_looks_owed += 1;
        self.probe.request(SaveRequest::LookClosely);
    }

    fn take_events(&mut self) -> Vec<Event> {
        let answers = self.probe.take();
        answers.into_iter().map(|answer| self.event_of(answer)).collect()
    }

    fn event_of(&mut self, answer: SaveAnswer) -> Event {
        match answer {
            SaveAnswer::Looked(sample) => Event::Saves { sample, is_close_look: false },
            SaveAnswer::LookedClosely(mut sample) => {
                self.close_looks_owed -= 1;
                sample.under_way.take_if(|save| self.began_late && save.path.is_none());
                Event::Saves { sample, is_close_look: true }
            }
            SaveAnswer::Surveyed(survey) => Event::Surveyed(survey),
            SaveAnswer::SetAside(line) => {
                if let Some(line) = line {
                    warn!("{line}");
                }
                Event::SetAside
            }
        }
    }
}

impl Driver<'_> {
    /// A job that is not watched gets its probe only now.
    pub(super) fn look_for_saves(&mut self) -> Option<Event> {
        if self.saves.is_none() {
            let settings =
                SaveSettings { daemons: self.daemons.clone(), ..SaveSettings::default() };
            self.saves = Saves::start(settings).ok().map(|it| Saves { began_late: true, ..it });
        }
        let Some(saves) = &mut self.saves else {
            return Some(Event::Saves { sample: SaveSample::default(), is_close_look: true });
        };
        saves.look_closely();
        None
    }

    pub(super) fn take_save_answers(&mut self) {
        for event in self.saves.as_mut().map(Saves::take_events).unwrap_or_default() {
            self.tell(event);
        }
    }
}
