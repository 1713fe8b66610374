//! Reads a stored trace back. Users can edit the file, so nothing in it is trusted.

use anyhow::{Result, anyhow, ensure};
use rusqlite::types::ValueRef;

use super::stacks::Tree;
use super::tables::*;
use crate::analysis::libraries::collectives::settle_peers;
use crate::analysis::libraries::exchanges::settle_exchanges;
use crate::analysis::libraries::installed::settle_installed;
use crate::plumbing::progress::Progress;
use crate::plumbing::sqlite::{Database, NULL};
use crate::trace::*;

/// It brought the samples, and with them the tree of stacks.
const FORMAT_WITH_SAMPLES: i64 = 2;

pub fn is_ours(database: &Database) -> Result<bool> {
    Ok(database.pragma("application_id")? == APPLICATION_ID)
}

pub fn read(database: &Database) -> Result<Trace> {
    let mut from = StoreReader::with_names(database)?;
    from.trace.calls = in_order(from.integer_rows()?, Call::interval)?.into();
    from.trace.ops = in_order(from.integer_rows()?, Op::interval)?.into();
    from.trace.overheads =
        in_order(from.rows()?, |row: &Overhead| Interval::new(row.start, row.end))?;
    from.read_rest()?;
    if database.has(Membership::TABLE) {
        from.trace.memberships = from.rows()?;
    }
    if database.has(WorkerSample::TABLE) {
        from.trace.worker_samples = from.rows()?.into();
    }
    match database.has(Exchange::TABLE) {
        true => from.trace.exchanges = in_order(from.rows()?, Exchange::interval)?,
        false => settle_exchanges(&mut from.trace),
    }
    from.trace.guess_framework_anew();
    Ok(from.trace)
}

fn damaged(table: &str, what: &str) -> anyhow::Error {
    anyhow!("the cuwhy trace is damaged: {table} has {what}")
}

struct StoreReader<'a> {
    database: &'a Database,
    /// An earlier format is brought up to date as it is read; the file stays as it is.
    version: i64,
    bar: Progress,
    trace: Trace,
}

impl<'a> StoreReader<'a> {
    /// With all but the records.
    fn with_names(database: &'a Database) -> Result<Self> {
        let version = database.pragma("user_version")?;
        ensure!(
            version <= FORMAT_VERSION,
            "it has format {version}, from a newer cuwhy; this one reads up to format \
             {FORMAT_VERSION}, so upgrade it"
        );
        let rows = database.length(Op::TABLE).saturating_add(database.length(Call::TABLE));
        let bar = Progress::new("Reading", rows);
        let mut from = Self { database, version, bar, trace: Trace::default() };
        from.read_run()?;
        from.read_names()?;
        from.read_blind()?;
        settle_peers(&mut from.trace);
        Ok(from)
    }

    fn read_run(&mut self) -> Result<()> {
        self.trace.origin = self.rows()?.pop().ok_or_else(|| damaged(Origin::TABLE, "no row"))?;
        if let Some(RecordingRow { json }) = self.rows()?.pop() {
            let recording = serde_json::from_str(&json);
            self.trace.recording =
                Some(recording.map_err(|_| damaged(RecordingRow::TABLE, "bad JSON"))?);
        }
        for QualityRow { name, count, severity, .. } in self.rows()? {
            // A later release may count more kinds of loss, and they must not pass for none.
            let fallback = (severity == Severity::Loss.name()).then_some(Counter::Unreadable);
            if let Some(counter) = Counter::named(&name).or(fallback) {
                self.trace.quality.add(counter, count);
            }
        }
        Ok(())
    }

    /// Each table comes after those that it points into.
    fn read_names(&mut self) -> Result<()> {
        self.trace.texts = self.rows()?.into_iter().map(|TextRow { text }| text.into()).collect();
        self.trace.apis = self.rows()?.iter().map(|ApiRow { name }| Api::named(name)).collect();
        for ProcessRow { pid, name, has_environment, rank } in self.rows()? {
            self.trace.processes.push(Process {
                pid,
                name,
                rank,
                environment: has_environment.then(Vec::new),
            });
        }
        for VariableRow { process, name, value } in self.rows()? {
            self.trace.processes[process].environment.get_or_insert_default().push((name, value));
        }
        self.trace.threads = self.rows()?.into();
        self.trace.devices =
            self.rows()?.into_iter().map(<Device as From<DeviceRow>>::from).collect();
        self.trace.contexts = self.rows()?.into();
        self.trace.streams = self.rows()?.into();
        self.trace.events = self.rows()?.into();
        let works: Option<_> = self.rows()?.iter().map(WorkRow::work).collect();
        self.trace.works = works.ok_or_else(|| damaged(WorkRow::TABLE, "an incomplete row"))?;
        self.trace.arguments = self.rows()?.into();
        let stacks = self.read_tree()?.stacks();
        self.trace.stacks =
            stacks.ok_or_else(|| damaged(PathRow::TABLE, "impossible stacks"))?.into();
        Ok(())
    }

    fn read_tree(&self) -> Result<Tree> {
        let frames = self.rows()?;
        if self.version < FORMAT_WITH_SAMPLES {
            let tree = Tree::from_format_1(frames, self.rows()?);
            return tree.ok_or_else(|| damaged(Frame::TABLE, "too few rows"));
        }
        Ok(Tree { frames, paths: self.rows()?, stacks: self.rows()? })
    }

    fn read_samples(&mut self) -> Result<()> {
        let samples: Vec<Sample> = self.rows()?;
        let is_sound = samples.iter().all(|sample| sample.interval().is_possible())
            && samples.is_sorted_by(|a, b| (a.thread, a.end) <= (b.thread, b.start));
        ensure!(is_sound, damaged(Sample::TABLE, "impossible or unsorted times"));
        self.trace.samples = samples.into();
        Ok(())
    }

    fn read_rest(&mut self) -> Result<()> {
        self.trace.ranges =
            in_order(self.rows()?, |range: &Range| Interval::new(range.start, range.end))?.into();
        if self.version >= FORMAT_WITH_SAMPLES {
            self.read_samples()?;
        }
        settle_installed(&mut self.trace);
        link_conditional_bodies(&mut self.trace);
        Ok(())
    }

    fn read_blind(&mut self) -> Result<()> {
        self.trace.blind = self.rows()?;
        let ends = self.trace.blind.iter().flat_map(|stretch| [stretch.start, stretch.end]);
        let is_sound = [Ns::MIN / 8].into_iter().chain(ends).chain([Ns::MAX / 4 * 3]).is_sorted();
        ensure!(is_sound, damaged(Interval::TABLE, "impossible or unsorted times"));
        Ok(())
    }

    fn rows<const N: usize, R: TableRow<N>>(&self) -> Result<Vec<R>> {
        let mut rows = Vec::new();
        self.database.each(R::TABLE, &R::COLUMNS, |cells| {
            rows.push(self.load(std::array::from_fn(|column| cells.value(column)))?);
            Ok(())
        })?;
        self.whole(rows)
    }

    /// The same for large tables without text, and faster.
    fn integer_rows<const N: usize, R: TableRow<N>>(&self) -> Result<Vec<R>> {
        let mut rows = Vec::new();
        self.database.scan(R::TABLE, R::COLUMNS, &self.bar, |row| {
            rows.push(self.load(row.map(value))?);
            Ok(())
        })?;
        self.whole(rows)
    }

    fn load<const N: usize, R: TableRow<N>>(&self, values: [ValueRef; N]) -> Result<R> {
        R::load(values, &self.trace)
            .map_err(|column| damaged(R::TABLE, &format!("an impossible {column}")))
    }

    /// Rows are known by their position, so a hole would shift every later one.
    fn whole<const N: usize, R: TableRow<N>>(&self, rows: Vec<R>) -> Result<Vec<R>> {
        ensure!(
            self.database.has(R::TABLE),
            damaged("the file", &format!("no table {}", R::TABLE))
        );
        let expected = (!rows.is_empty()).then_some((1, rows.len() as i64));
        ensure!(self.database.rowids(R::TABLE) == expected, damaged(R::TABLE, "rows missing"));
        Ok(rows)
    }
}

fn value(integer: i64) -> ValueRef<'static> {
    if integer == NULL { ValueRef::Null } else { ValueRef::Integer(integer) }
}

fn in_order<const N: usize, R: TableRow<N>>(
    rows: Vec<R>,
    time: impl Fn(&R) -> Interval,
) -> Result<Vec<R>> {
    let is_sound = rows.is_sorted_by_key(|row| time(row).start)
        && rows.iter().all(|row| time(row).is_possible());
    ensure!(is_sound, damaged(R::TABLE, "impossible or unsorted times"));
    Ok(rows)
}
