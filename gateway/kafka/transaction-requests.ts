import type { Handler } from './handler.ts';
import { addOffsetsToTxn } from './requests/add-offsets-to-txn.ts';
import { addPartitionsToTxn } from './requests/add-partitions-to-txn.ts';
import { describeProducers } from './requests/describe-producers.ts';
import { describeTransactions } from './requests/describe-transactions.ts';
import { endTxn } from './requests/end-txn.ts';
import { listTransactions } from './requests/list-transactions.ts';
import { txnOffsetCommit } from './requests/txn-offset-commit.ts';
import { writeTxnMarkers } from './requests/write-txn-markers.ts';

export const transactionRequests: readonly Handler[] = [
  addPartitionsToTxn,
  addOffsetsToTxn,
  txnOffsetCommit,
  endTxn,
  describeTransactions,
  listTransactions,
  describeProducers,
  writeTxnMarkers,
];
