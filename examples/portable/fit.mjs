// Calls onboard_fit in onboard.wasm, which imports nothing.

export const POINTS = 30;

export async function fitter(bytes) {
  const { memory, malloc, onboard_fit } = (await WebAssembly.instantiate(bytes)).instance.exports;
  const [t, y, best, errors] = [POINTS, POINTS, 3, 3].map((count) => malloc(8 * count));
  // Memory that grows leaves its old views empty, so each use makes a new one.
  const view = (address, count) => new Float64Array(memory.buffer, address, count);

  return (times, signal) => {
    view(t, POINTS).set(times);
    view(y, POINTS).set(signal);
    const status = onboard_fit(t, y, best, errors);
    if (status !== 0) throw new Error(`onboard_fit returned ${status}`);
    return { best: [...view(best, 3)], errors: [...view(errors, 3)] };
  };
}
