use rand::prelude::*;

use super::simulation::{NEVER, Simulation, TIMEOUT};

fn worst_wait(simulation: &Simulation, receiver: usize) -> i64 {
    *simulation.receivers[receiver].waits.iter().max().expect("something was delivered")
}

/// Gives 2,000 projects a receiver that answers once and then hangs, with two more events each.
fn begin_outage(simulation: &mut Simulation) {
    let hanging: Vec<_> = (100..2100).map(|project| simulation.add_receiver(project, 5)).collect();
    hanging.iter().for_each(|receiver| simulation.publish(*receiver, 1));
    simulation.run_for(1000);
    for receiver in hanging {
        simulation.receivers[receiver].takes = NEVER;
        simulation.publish(receiver, 2);
    }
}

#[test]
fn a_project_with_many_endpoints_and_a_backlog_delays_no_other() {
    for capacity in [256, 512, 2800] {
        let mut simulation = Simulation::new(capacity);
        for _ in 0..100 {
            let receiver = simulation.add_receiver(1, 1500);
            simulation.publish(receiver, 500);
        }
        simulation.run_for(10_000);
        let other = simulation.add_receiver(2, 200);
        for _ in 0..600 {
            simulation.publish(other, 1);
            simulation.run_for(20);
        }
        assert!(simulation.unfinished(other) <= 10 && worst_wait(&simulation, other) <= 400, "{capacity}");
    }
}

#[test]
fn a_healthy_project_does_not_wait_for_an_outage_of_thousands() {
    for (capacity, longest) in [(256, 1500), (2800, 0)] {
        let mut simulation = Simulation::new(capacity);
        let healthy = simulation.add_receiver(1, 2);
        begin_outage(&mut simulation);
        simulation.run_for(1);
        for _ in 0..400 {
            simulation.publish(healthy, 1);
            simulation.run_for(100);
        }
        assert_eq!(simulation.unfinished(healthy), 0);
        assert!(worst_wait(&simulation, healthy) <= longest, "{capacity}: {}", worst_wait(&simulation, healthy));
    }
}

#[test]
fn a_receiver_that_is_always_slow_is_neither_starved_nor_cut_short_in_an_outage() {
    for is_known in [true, false] {
        let mut simulation = Simulation::new(256);
        let slow = simulation.add_receiver(1, 10_000);
        simulation.publish(slow, is_known.into());
        simulation.run_for(11_000);
        begin_outage(&mut simulation);
        simulation.publish(slow, 8);
        simulation.run_for(45_000);
        assert_eq!((simulation.unfinished(slow), simulation.receivers[slow].requests), (0, 8 + usize::from(is_known)));
    }
}

#[test]
fn an_attempt_is_not_cut_short_while_there_is_room() {
    let mut simulation = Simulation::new(256);
    let (stalling, busy) = (simulation.add_receiver(1, 5), simulation.add_receiver(2, 1000));
    simulation.publish(stalling, 5000);
    simulation.run_for(5000);
    simulation.receivers[stalling].takes = 12_000;
    simulation.publish(stalling, 30);
    simulation.publish(busy, 5000);
    simulation.run_for(TIMEOUT);
    assert_eq!((simulation.unfinished(stalling), simulation.receivers[stalling].requests), (0, 5030));
}

#[test]
fn a_lane_that_was_refused_a_slot_takes_one_that_others_free() {
    let mut simulation = Simulation::new(8);
    let (quick, slow) = (simulation.add_receiver(1, 100), simulation.add_receiver(2, 100));
    [quick, slow].into_iter().for_each(|receiver| simulation.publish(receiver, 20));
    simulation.run_for(5000);
    simulation.receivers[slow].takes = 450;
    simulation.publish(quick, 4);
    simulation.publish(slow, 6);
    simulation.run_for(300);
    assert_eq!(simulation.receivers[slow].requests, 26);
}

#[test]
fn a_receiver_that_serves_one_request_at_a_time_is_kept_busy_and_never_times_out() {
    for takes in [50, 500, 800, 2000, 3000] {
        let mut simulation = Simulation::new(512);
        let serial = simulation.add_receiver(1, takes);
        simulation.receivers[serial].is_serial = true;
        simulation.publish(serial, 1000);
        simulation.run_for(1000 * takes);
        assert_eq!(simulation.receivers[serial].waits.len(), 1000, "{takes} ms");
    }
}

#[test]
fn a_receiver_whose_times_vary_or_rise_gets_its_full_window() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let evenly = (0..500).map(|_| rng.random_range(0..1800)).collect();
        let with_stalls = (0..500).map(|_| if rng.random_ratio(1, 10) { 2000 } else { 0 }).collect();
        for (delays, later_takes) in [(evenly, 200), (with_stalls, 200), (vec![0], 1000)] {
            let mut simulation = Simulation::new(512);
            let receiver = simulation.add_receiver(1, 200);
            simulation.receivers[receiver].delays = delays;
            simulation.publish(receiver, 4000);
            simulation.run_for(1000);
            simulation.receivers[receiver].takes = later_takes;
            simulation.run_for(12_000);
            assert_eq!(simulation.scheduler.in_flight(), 32, "seed {seed}");
        }
    }
}

#[test]
fn a_receiver_that_takes_most_of_the_timeout_gets_its_full_window() {
    let mut simulation = Simulation::new(512);
    let slow = simulation.add_receiver(1, 10_000);
    simulation.publish(slow, 1000);
    simulation.run_for(120_000);
    assert_eq!(simulation.scheduler.in_flight(), 32);
}

#[test]
fn large_payloads_take_slots_by_their_size() {
    let mut simulation = Simulation::new(512);
    simulation.payload_bytes = 1 << 20;
    for project in 0..100 {
        let receiver = simulation.add_receiver(project, 1000);
        simulation.publish(receiver, 5);
    }
    simulation.run_for(60_000);
    assert!(simulation.most_in_flight <= 64 && (0..100).all(|receiver| simulation.unfinished(receiver) == 0));
}

/// Projects with any number of endpoints of any speed, all with a backlog, beside some that hang.
#[test]
fn busy_projects_hold_equal_shares_of_the_slots_and_everything_ends() {
    for seed in 0..12 {
        let mut rng = StdRng::seed_from_u64(seed);
        let capacity = rng.random_range(16..64);
        let mut simulation = Simulation::new(capacity);
        let mut projects = Vec::new();
        for project in 0..rng.random_range(2..6) {
            let endpoints: Vec<_> = (0..rng.random_range(1..20))
                .map(|_| simulation.add_receiver(project, rng.random_range(200..2000)))
                .collect();
            endpoints.iter().for_each(|receiver| simulation.publish(*receiver, 6000 / endpoints.len().min(4)));
            projects.push(endpoints);
        }
        for project in 10..rng.random_range(10..40) {
            let receiver = simulation.add_receiver(project, NEVER);
            simulation.publish(receiver, 3);
        }
        let slot_time = |simulation: &Simulation| -> Vec<i64> {
            projects
                .iter()
                .map(|endpoints| endpoints.iter().map(|index| simulation.receivers[*index].slot_time).sum())
                .collect()
        };
        simulation.run_for(20_000);
        let before = slot_time(&simulation);
        simulation.run_for(20_000);
        let shares: Vec<_> = slot_time(&simulation)
            .iter()
            .zip(before)
            .map(|(after, before)| (after - before) as f64 / 20_000.0)
            .collect();
        let (least, most) =
            (shares.iter().copied().fold(f64::MAX, f64::min), shares.iter().copied().fold(0.0, f64::max));
        assert!(least >= 0.8 && most - least <= 1.0 + most / 8.0, "seed {seed}, {capacity} slots: {shares:?}");
        assert!(simulation.most_in_flight <= capacity, "seed {seed}");

        // Sending all of the backlog takes most of the test's time.
        if seed > 0 {
            continue;
        }
        simulation
            .receivers
            .iter_mut()
            .filter(|receiver| receiver.takes != NEVER)
            .for_each(|receiver| receiver.takes = 1);
        simulation.run_for(3_600_000);
        assert!((0..simulation.receivers.len()).all(|receiver| simulation.unfinished(receiver) == 0), "seed {seed}");
        assert!(simulation.scheduler.lanes.is_empty() && simulation.scheduler.job_bytes == 0, "seed {seed}");
    }
}
