import camelCase from "camelcase";

export const greet = (who: string) => `Hello, ${camelCase(who, { pascalCase: true })}`;
