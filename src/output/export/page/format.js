// Numbers as the terminal report writes them.

/** @param {number} ns */
export function duration(ns) {
  const units = ["ns", "µs", "ms", "s"];
  let [value, unit] = [ns, 0];
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  const size = Math.abs(value);
  return `${value.toFixed(unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

/**
 * A moment on the trace's clock.
 * @param {number} ns
 * @param {number} step The smallest difference that must show.
 */
export function instant(ns, step = 1000) {
  if (step >= 1e9) return `${Math.round(ns / 1e9)} s`;
  const decimals = Math.min(6, Math.max(0, Math.ceil(6 - Math.log10(step) - 1e-9)));
  return `${(ns / 1e6).toFixed(decimals)} ms`;
}

/**
 * The least of 1, 2, 5, 10, 20 and so on that is at least `ns`.
 * @param {number} ns
 */
export function tickSpacing(ns) {
  const least = Math.max(1, ns);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

/** @param {number} number */
export function grouped(number) {
  return number.toLocaleString("en-US");
}
