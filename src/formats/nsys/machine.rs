//! What the export says about the machine, the processes and the recording itself. It also holds
//! whole environments and program output, so only named facts are taken.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tables::*;
use crate::formats::cuda;
use crate::plumbing::sqlite::Database;
use crate::trace::*;

pub fn describe(export: &NsysExport, builder: &mut Builder) -> Result<()> {
    let trace = &mut builder.trace;
    describe_devices(export.database, trace)?;
    name_processes(export, trace)?;
    read_environment(export.database, trace)?;
    read_origin(export, &mut trace.origin)?;
    read_diagnostics(export.database, &mut trace.quality)
}

fn describe_devices(database: &Database, trace: &mut Trace) -> Result<()> {
    let columns = [
        "id|deviceId",
        "name",
        "computeMajor|computeCapabilityMajor",
        "computeMinor|computeCapabilityMinor",
        "smCount|numMultiprocessors",
        "maxWarpsPerSm|maxWarpsPerMultiprocessor",
        "maxBlocksPerSm|maxBlocksPerMultiprocessor",
        "maxRegistersPerSm|maxRegistersPerMultiprocessor",
        "maxShmemPerSm|maxSharedMemoryPerMultiprocessor",
        "asyncEngines|numMemcpyEngines",
        "totalMemory|globalMemorySize",
        "isDiscrete",
    ];
    for table in ["TARGET_INFO_CUDA_GPU", "TARGET_INFO_GPU"] {
        database.each(table, &columns, |row| {
            let Some(device) =
                trace.devices.iter_mut().find(|device| Some(device.number) == row.get(0))
            else {
                return Ok(());
            };
            let count = |column| row.get::<u32>(column).filter(|&count| count > 0);
            let known = std::mem::take(device);
            *device = Device {
                number: known.number,
                name: known.name.or(row.string(1).filter(|name| !name.is_empty())),
                compute_capability: known.compute_capability.or(count(2).zip(row.get(3))),
                sm_count: known.sm_count.or(count(4)),
                threads_per_sm: known
                    .threads_per_sm
                    .or(count(5).and_then(|warps| warps.checked_mul(32))),
                blocks_per_sm: known.blocks_per_sm.or(count(6)),
                registers_per_sm: known.registers_per_sm.or(count(7)),
                shared_memory_per_sm: known.shared_memory_per_sm.or(count(8)),
                copy_engines: known.copy_engines.or(count(9)),
                memory_bytes: known.memory_bytes.or(row.get(10).filter(|&bytes| bytes > 0)),
                is_discrete: known.is_discrete.or(row.get::<i64>(11).map(|flag| flag != 0)),
            };
            Ok(())
        })?;
    }
    Ok(())
}

fn name_processes(export: &NsysExport, trace: &mut Trace) -> Result<()> {
    let mut names = FxHashMap::default();
    export.database.each("PROCESSES", &["globalPid", "name"], |row| {
        names.extend(row.get(0).map(pid_of).zip(row.string(1)));
        Ok(())
    })?;
    for process in trace.processes.iter_mut() {
        let path = names.get(&process.pid);
        process.name = path
            .and_then(|path| path.rsplit(['/', '\\']).find(|part| !part.is_empty()))
            .map(Into::into);
    }
    // A thread has several names; the one with the highest priority is the most specific.
    let mut names = FxHashMap::default();
    export.scan(
        "ThreadNames",
        ["globalTid", "priority", "nameId"],
        |[global, priority, name]| {
            let name = (priority, export.strings.get(name).filter(|name| !name.is_empty()));
            let best = names.entry((pid_of(global), tid_of(global))).or_insert(name);
            *best = name.max(*best);
        },
    )?;
    for thread in trace.threads.iter_mut().filter(|thread| thread.name.is_none()) {
        let name = names.get(&(trace.processes[thread.process].pid, thread.tid));
        thread.name = name.and_then(|&(_, name)| name).map(Into::into);
    }
    Ok(())
}

/// nsys notes the environment of the process that it started, which the others inherit.
fn read_environment(database: &Database, trace: &mut Trace) -> Result<()> {
    let mut environment: Option<Vec<(String, String)>> = None;
    database.each("META_DATA_CAPTURE", &["name", "value"], |row| {
        if row.text(0).is_some_and(|name| name.ends_with("ENVIRONMENT_VARIABLE")) {
            let setting = row.text(1).unwrap_or_default();
            let steering = setting
                .split_once('=')
                .filter(|(name, _)| name.starts_with("CUDA_") && !names_secret(name));
            let pair =
                steering.map(|(name, value)| (name.to_owned(), value.trim_matches('"').to_owned()));
            environment.get_or_insert_default().extend(pair);
        }
        Ok(())
    })?;
    if let Some(environment) = &mut environment {
        environment.sort();
        environment.dedup();
    }
    trace.processes.iter_mut().for_each(|process| process.environment = environment.clone());
    Ok(())
}

fn read_origin(export: &NsysExport, origin: &mut Origin) -> Result<()> {
    let mut is_wsl = export.strings.0.values().any(|text| text.starts_with("/usr/lib/wsl/"));
    for table in ["TARGET_INFO_SYSTEM_ENV", "EXPORT_META_DATA", "META_DATA_EXPORT"] {
        export.database.each(table, &["name", "value"], |row| {
            let value = || row.string(1).filter(|value| !value.is_empty());
            match &*row.text(0).unwrap_or_default() {
                "EXPORT_PRODUCT_VERSION" => origin.recorder_version = value(),
                "OsDescription" => origin.os = value(),
                "NvDriverVersion" => origin.driver_version = value().map(with_dots),
                "CudaDriverVersion" => {
                    origin.cuda_version =
                        value().and_then(|number| cuda::version(number.parse().ok()?))
                }
                "SoftwarePlatform" => match value() {
                    Some(name) if name.starts_with("Windows") => {
                        origin.platform = Platform::Windows
                    }
                    Some(name) if name.starts_with('L') => origin.platform = Platform::Linux,
                    _ => {}
                },
                "DeviceEnvironment" => {
                    is_wsl |= row.text(1).is_some_and(|all| all.contains("WSL_DISTRO_NAME="))
                }
                _ => {}
            }
            Ok(())
        })?;
    }
    if is_wsl && origin.platform != Platform::Windows {
        origin.platform = Platform::Wsl;
    }
    Ok(())
}

/// Some releases leave the dots out: 58180 is 581.80, and 52510517 is 525.105.17.
fn with_dots(version: String) -> String {
    match version.len() {
        _ if !version.bytes().all(|byte| byte.is_ascii_digit()) => version,
        5 | 6 => format!("{}.{}", &version[..3], &version[3..]),
        length @ (7 | 8) => {
            format!("{}.{}.{}", &version[..3], &version[3..length - 2], &version[length - 2..])
        }
        _ => version,
    }
}

fn read_diagnostics(database: &Database, quality: &mut Quality) -> Result<()> {
    database.each("DIAGNOSTIC_EVENT", &["severity", "text"], |row| {
        let text = row.text(1).unwrap_or_default().to_lowercase();
        let is_warning = matches!(row.get(0), Some(2 | 3));
        if !is_warning || !(text.contains("cuda") || text.contains("cupti")) {
        } else if text.contains("dropped") || text.contains(" lost") {
            let count = text.split_whitespace().find_map(|word| word.parse().ok());
            quality.add(Counter::DroppedRecords, count.unwrap_or(1));
        } else if text.contains("not all cuda events") {
            quality.add(Counter::Unflushed, 1);
        } else if text.contains("driver version") && text.contains("not supported") {
            quality.add(Counter::DriverTooNew, 1);
        }
        Ok(())
    })
}
