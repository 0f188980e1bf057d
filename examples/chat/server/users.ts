// Who the user is. Here each browser is a user of its own. Put your own sign-in in this file before you let the public in.
import { hash, randomBytes } from "node:crypto";
import { getCookie, setCookie } from "hono/cookie";
import { createMiddleware } from "hono/factory";

export interface SignedIn {
  Variables: { user: string };
}

const cookie = "app-builder-user";
const yearSeconds = 365 * 24 * 60 * 60;

/** An id appears in the mesh's lists and in the page, so it must not give the cookie away. */
const idOf = (secret: string) => hash("sha256", secret).slice(0, 32);

/** Lets a new visitor in, and renews the cookie of one who returns. */
export const signIn = createMiddleware<SignedIn>((c, next) => {
  const secret = getCookie(c, cookie) || randomBytes(32).toString("base64url");
  // SameSite keeps other sites, which previews are too, from posting as the user.
  setCookie(c, cookie, secret, { httpOnly: true, sameSite: "Lax", maxAge: yearSeconds });
  c.set("user", idOf(secret));
  return next();
});

export const requireUser = createMiddleware<SignedIn>(async (c, next) => {
  const secret = getCookie(c, cookie);
  if (!secret) return c.json({ code: "permission_denied", message: "You are signed out. Reload the page.", retryable: false }, 401);
  c.set("user", idOf(secret));
  return next();
});
