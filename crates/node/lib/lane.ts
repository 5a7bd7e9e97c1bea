interface Waiter {
  start: () => void;
  next?: Waiter;
}

/** Runs a few calls at a time, in the order in which they came. The rest wait without a thread. */
export class Lane {
  #free: number;
  #first?: Waiter;
  #last?: Waiter;

  constructor(width: number) {
    this.#free = width;
  }

  async run<T>(call: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((start) => this.#wait({ start }));
    try {
      return await call();
    } finally {
      const waiter = this.#first;
      this.#first = waiter?.next;
      if (waiter) waiter.start();
      else this.#free++;
    }
  }

  #wait(waiter: Waiter): void {
    if (this.#first && this.#last) this.#last.next = waiter;
    else this.#first = waiter;
    this.#last = waiter;
  }
}
