// Fits a line to noisy points by gradient descent, and prints the loss on points that it has not seen.
const LEARNING_RATE = 0.01;
const STEPS = 50;

const point = (n) => {
  const x = Math.sin(n * 12.9898);
  return { x, y: 3 * x + 1 + 0.1 * Math.sin(n * 78.233) };
};
const training = Array.from({ length: 200 }, (_, n) => point(n));
const held = Array.from({ length: 50 }, (_, n) => point(1000 + n));
const mean = (points, measure) => points.reduce((sum, one) => sum + measure(one), 0) / points.length;

let [slope, offset] = [0, 0];
const error = ({ x, y }) => slope * x + offset - y;
for (let step = 0; step < STEPS; step++) {
  const gradient = [mean(training, (one) => 2 * error(one) * one.x), mean(training, (one) => 2 * error(one))];
  [slope, offset] = [slope - LEARNING_RATE * gradient[0], offset - LEARNING_RATE * gradient[1]];
}
console.log(`loss ${mean(held, (one) => error(one) ** 2).toFixed(4)}`);
