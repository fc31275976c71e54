//! When each unanswered request was due: a queue for each connection, linked through one pool, so
//! that an idle connection holds no memory.

#[derive(Clone, Copy, Default)]
pub struct Queue {
    /// Places in the pool. They mean nothing while the queue is empty.
    oldest: u32,
    newest: u32,
    length: u32,
}

impl Queue {
    #[inline]
    pub fn len(&self) -> u32 {
        self.length
    }
}

struct Entry {
    due_ns: u64,
    next: u32,
}

#[derive(Default)]
pub struct DueTimes {
    pool: Vec<Entry>,
    /// The first unused entry, which links to the others. The pool's length ends that list.
    free: u32,
}

impl DueTimes {
    #[inline]
    pub fn push(&mut self, queue: &mut Queue, due_ns: u64) {
        let place = self.free;
        if place as usize == self.pool.len() {
            self.pool.push(Entry { due_ns, next: place + 1 });
        }
        let entry = &mut self.pool[place as usize];
        (self.free, entry.due_ns) = (entry.next, due_ns);
        match queue.length {
            0 => queue.oldest = place,
            _ => self.pool[queue.newest as usize].next = place,
        }
        queue.newest = place;
        queue.length += 1;
    }

    /// Takes the oldest from a queue that is not empty.
    #[inline]
    pub fn pop(&mut self, queue: &mut Queue) -> u64 {
        let place = queue.oldest;
        let entry = &mut self.pool[place as usize];
        (queue.oldest, entry.next, self.free) = (entry.next, self.free, place);
        queue.length -= 1;
        entry.due_ns
    }

    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = u64> {
        (0..queue.length).scan(queue.oldest, |place, _| {
            let entry = &self.pool[*place as usize];
            *place = entry.next;
            Some(entry.due_ns)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn queues_that_share_the_pool_keep_their_order_and_reuse_its_entries() {
        let (mut times, mut rng) = (DueTimes::default(), fastrand::Rng::with_seed(1));
        let mut queues = vec![(Queue::default(), VecDeque::new()); 5];
        let mut most = 0;
        for due_ns in 0..10_000 {
            let (queue, model) = &mut queues[rng.usize(..5)];
            if model.is_empty() || rng.u8(..5) < 2 {
                times.push(queue, due_ns);
                model.push_back(due_ns);
            } else {
                assert_eq!(Some(times.pop(queue)), model.pop_front());
            }
            assert!(times.iter(*queue).eq(model.iter().copied()));
            most = most.max(queues.iter().map(|(_, model)| model.len()).sum());
        }
        assert_eq!(times.pool.len(), most);
    }
}
