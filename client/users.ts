import { UserService } from '#proto/generated/weir/v1/user_pb';
import type { Link } from './link.ts';

const { method } = UserService;

export interface User {
  name: string;
  /** The SCRAM mechanisms that it has a hash for. */
  mechanisms: string[];
}

/** The users who log in with a password. */
export class Users {
  constructor(private readonly link: Link) {}

  async list(): Promise<User[]> {
    const users: User[] = [];
    let pageToken = '';
    do {
      const page = await this.link.call(method.listUsers, { pageToken });
      users.push(...page.users.map(({ name, mechanisms }) => ({ name, mechanisms })));
      pageToken = page.nextPageToken;
    } while (pageToken);
    return users;
  }

  /** Makes the user if it is new. */
  async setPassword(name: string, password: string): Promise<void> {
    await this.link.call(method.setUserPassword, { name, password });
  }

  /** Ends the user's connections and streams. */
  async delete(name: string): Promise<void> {
    await this.link.callOnce(method.deleteUser, { name });
  }

  /** This client's principal, such as `User:alice`. */
  async whoAmI(): Promise<string> {
    return (await this.link.call(method.whoAmI, {})).principal;
  }
}
