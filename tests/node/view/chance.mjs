/** Returns a seeded source of whole numbers below a bound. */
export function seeded(seed) {
  let state = seed + 1;
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}

/** Cuts a text or a list into pieces of random lengths. */
export function split(whole, below, longest) {
  const pieces = [];
  for (let start = 0; start < whole.length; start += pieces.at(-1).length)
    pieces.push(whole.slice(start, start + 1 + below(longest)));
  return pieces;
}
