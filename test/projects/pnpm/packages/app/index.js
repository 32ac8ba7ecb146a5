import { greet } from "@greeter/words";

export const meet = (who) => [greet(who), `Hello, ${who}`];
