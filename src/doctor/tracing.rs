use super::checkup::Tracing;
pub fn try_it(_program: &std::path::Path, _number: u32) -> Tracing {
    Tracing::Unsupported
}
