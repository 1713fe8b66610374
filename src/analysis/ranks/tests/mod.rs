mod durations;
mod generated;
mod jobs;
