import { UserService } from '#proto/generated/weir/v1/user_pb';
import { type Method, unary } from '../method.ts';
import { pageOf, pageStartOf } from '../shapes.ts';

const { method } = UserService;

export const userMethods: Method[] = [
  unary(method.listUsers, ({ broker, principal }, request) => {
    const after = pageStartOf(request) ?? '';
    const rest = broker.users.list(principal).filter(({ name }) => name > after);
    const { items, nextPageToken } = pageOf(rest, request, ({ name }) => name);
    const users = items.map(({ name, credentials }) => ({ name, mechanisms: credentials.map((c) => c.mechanism) }));
    return { users, nextPageToken };
  }),

  unary(method.setUserPassword, async ({ broker, principal }, { name, password }) => {
    await broker.users.setPassword(principal, name, password);
    return {};
  }),

  unary(method.deleteUser, async ({ broker, principal }, { name }) => {
    await broker.users.delete(principal, name);
    return {};
  }),

  unary(method.whoAmI, ({ principal }) => ({ principal: principal.name })),
];
