// Sums, and figures as text with three digits.

export function sumOf(items, figure = item => item) {
  return items.reduce((sum, item) => sum + figure(item), 0);
}

function threeDigits(value) {
  if (value < 9.995) return value.toFixed(2);
  if (value < 99.95) return value.toFixed(1);
  return value.toFixed(0);
}

function withPrefix(value, unit) {
  const prefixes = ['', 'k', 'M', 'G', 'T', 'P', 'E', 'Z', 'Y'];
  let scaled = value;
  let prefix = 0;
  while (scaled >= 999.5 && prefix + 1 < prefixes.length) {
    scaled /= 1000;
    prefix += 1;
  }
  const digits = prefix === 0 ? Math.round(scaled) : threeDigits(scaled);
  return `${digits} ${prefixes[prefix]}${unit}`.trim();
}

export const bytesText = value => withPrefix(value, 'B');
export const flopsText = value => withPrefix(value, 'FLOP');
export const countText = value => withPrefix(value, '');

export function secondsText(value) {
  const units = ['s', 'ms', '\u00b5s', 'ns'];
  let scaled = value;
  let unit = 0;
  while (scaled < 0.9995 && unit + 1 < units.length) {
    scaled *= 1000;
    unit += 1;
  }
  return `${threeDigits(scaled)} ${units[unit]}`;
}

export const amountText = (value, format) => (value ? format(value) : '');

// A cost that leaves out an unknown kernel is marked, and is never shown as nothing.
export function costText(value, format, isIncomplete) {
  if (!isIncomplete) return amountText(value, format);
  return value ? `${format(value)} + ?` : '?';
}
