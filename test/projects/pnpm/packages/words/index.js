import camelCase from "camelcase";

export const greet = (who) => `Hello, ${camelCase(who, { pascalCase: true })}`;
