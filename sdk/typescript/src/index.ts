export type * from "./agent-interface.ts";
export { maxAttachmentBytes, type AttachOptions } from "./attachments.ts";
export type { Content, MeshOptions } from "./bridges.ts";
export { MeshChatTransport, type ChatTurnOptions, type HistoryOptions } from "./chat.ts";
export type { FollowedChat, FollowOptions } from "./chat-follower.ts";
export type * from "./contract.ts";
export { MeshError } from "./errors.ts";
export { textOf } from "./events.ts";
export {
  Mesh, type Answer, type CallOptions, type Grant, type Operation, type ReplyOf, type RequestOf, type StartOptions,
  type StreamOptions,
} from "./mesh.ts";
export type { ChatChunk, ChatData, ChatMessage, ChatMetadata, ChatPart } from "./message.ts";
export { agentProvider } from "./provider.ts";
export type { AttachedTerminal } from "./terminal.ts";
export type { TokenSource } from "./tokens.ts";
export type { Download, UploadOptions } from "./transfers.ts";
