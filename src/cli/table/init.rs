//! The options that tini and dumb-init have too.

use log::LevelFilter;

use crate::cli::spec::Value::Required;
use crate::cli::spec::{Spec, Value, Variable, set};
use crate::supervisor::Target;

pub static SPECS: [Spec; 9] = [
    Spec::new(
        "subreaper",
        Value::None,
        "Adopt orphans when not PID 1, which trainit always does.",
        |_, _| Ok(()),
    )
    .short('s')
    .supervised(),
    Spec::new(
        "group",
        Value::None,
        "Send signals to the worker's whole process group.",
        |flags, _| set(&mut flags.stops.target, Target::Group),
    )
    .short('g')
    .supervised(),
    Spec::new("single-child", Value::None, "Send signals to the direct child only.", |flags, _| {
        set(&mut flags.stops.target, Target::Child)
    })
    .short('c')
    .supervised(),
    Spec::new(
        "rewrite",
        Required("FROM:TO"),
        "Forward signal FROM as TO; 0 drops it. Repeatable.",
        |flags, given| {
            flags.stops.rewrites.push(given.rewrite()?);
            Ok(())
        },
    )
    .short('r')
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "remap-exit",
        Required("CODE"),
        "Exit 0 when the worker's status is CODE. Repeatable.",
        |flags, given| {
            flags.stops.success_statuses.push(given.input().number_in(0, 255)?.value as u8);
            Ok(())
        },
    )
    .short('e')
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "parent-death",
        Required("SIGNAL"),
        "Receive this signal when trainit's parent dies.",
        |flags, given| set(&mut flags.parent_death, Some(given.signal(&given.input().text)?)),
    )
    .short('p'),
    Spec::new("warn-reaped", Value::None, "Log each orphan that is reaped.", |flags, _| {
        set(&mut flags.stops.warn_reaped, true)
    })
    .short('w')
    .supervised(),
    Spec::new("verbose", Value::None, "Log more; twice for still more.", |flags, _| {
        let is_verbose = flags.log_level >= Some(LevelFilter::Debug);
        let level = if is_verbose { LevelFilter::Trace } else { LevelFilter::Debug };
        set(&mut flags.log_level, Some(level))
    })
    .short('v'),
    Spec::new("quiet", Value::None, "Log only errors.", |flags, _| {
        set(&mut flags.log_level, Some(LevelFilter::Error))
    })
    .short('q')
    .for_ranks(),
];
